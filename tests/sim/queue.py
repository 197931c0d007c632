"""An SQS queue that loses, repeats and reorders messages."""

import json
from dataclasses import dataclass

from nodecore.aws import AwsError
from sqswatcher.aws.sqs import BATCH_SIZE, SqsMessage

VISIBILITY_SECONDS = 30
LONGEST_DELAY_SECONDS = 20


@dataclass
class Message:
    body: str
    sender: str
    sent_at: float
    visible_at: float


class Queue:
    def __init__(self, world):
        self._world = world
        self._clock = world.clock
        self._messages = {}
        self._sent = 0
        self.up = True
        self.acknowledged = 0
        self.batch_was_full = False
        self.before_deleting = lambda: None

    def send(self, body, sender="AIDAAWS", *, may_lose=True):
        """Returns whether the message was lost."""
        world, now = self._world, self._clock.now
        if may_lose and world.chance("lost"):
            return True
        for _ in range(1 + world.chance("repeated")):
            delay = world.chance("late") * world.random.uniform(0, LONGEST_DELAY_SECONDS)
            text = body if isinstance(body, str) else json.dumps(body)
            self._sent += 1
            self._messages[str(self._sent)] = Message(text, sender, now, now + delay)
        return False

    def receive(self, _wait_seconds):
        now = self._clock.now
        with self._call("receive"):
            due = [(k, m) for k, m in self._messages.items() if m.visible_at <= now][:BATCH_SIZE]
            self.batch_was_full = len(due) == BATCH_SIZE
            for _, message in due:
                message.visible_at = now + VISIBILITY_SECONDS
            return [SqsMessage(k, m.body, now - m.sent_at, k, m.sent_at, m.sender) for k, m in due]

    def acknowledge(self, messages):
        if messages:
            with self._call("acknowledge"):
                self.acknowledged += len(messages)
                self.before_deleting()
                for message in messages:
                    self._messages.pop(message.receipt, None)

    @property
    def due(self):
        return any(message.visible_at <= self._clock.now for message in self._messages.values())

    def _call(self, name):
        if not self.up:
            raise AwsError("SQS is down")
        return self._world.call(name, lambda _: AwsError(f"cannot {name}"))
