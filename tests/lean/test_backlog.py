from hier_peft.lean.backlog import Backlog


def taken(jobs, loaded, workers, worth_loading=1):
    backlog = Backlog(jobs.split(), lambda job: job[0], loaded, worth_loading)
    return [backlog.take(worker) for worker in workers]


def test_a_worker_keeps_to_its_file_and_helps_out_at_the_end():
    assert taken("a1 b1 a2 a3 s1", {0: None, 1: None}, (0, 1, 1, 0, 1, 0)) == ["a1", "b1", "s1", "a2", "a3", None]


def test_a_worker_gives_up_what_it_has_loaded_only_if_that_pays():
    loaded = {0: "a", 1: None}
    assert taken("b1 b2", loaded, (0, 1, 1), worth_loading=3) == [None, "b1", "b2"]
    assert taken("a1 a2", loaded, (1, 0, 0), worth_loading=3) == [None, "a1", "a2"]
    assert taken("a1 a2 a3", loaded, (1, 0), worth_loading=3) == ["a1", "a2"]
    assert taken("c1", loaded, (0,), worth_loading=3) == ["c1"]
