"""What the rule files call: the study, each job's parameters, change tracking, resources and messages."""
