"""All that Python knows of Lean's text: comments, brackets, signatures, and where statements and tactics end."""
