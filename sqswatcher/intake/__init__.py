"""From SQS into the ledger. A message is only a hint: passes believe EC2 and the scheduler."""
