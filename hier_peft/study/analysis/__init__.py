"""What the flow loss did to a model: attention statistics, figures and the report."""
