"""The plug-in: the callback that adds the flow loss to a Trainer, its automatic weight, meters and checks."""
