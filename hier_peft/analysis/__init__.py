"""What the regularizer did to a model: attention statistics, figures and the report."""
