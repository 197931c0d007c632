"""The ledger's parts, opened together."""

from contextlib import AbstractContextManager

from nodecore.settings import ClusterSettings
from sqswatcher.ledger.alerts import AlertBoard
from sqswatcher.ledger.books import Bookkeeper
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.history import History
from sqswatcher.ledger.inbox import Inbox, open_inbox
from sqswatcher.ledger.locks import Locks
from sqswatcher.ledger.statics import StaticHosts
from sqswatcher.ledger.visits import VisitLog


class Ledger:
    def __init__(self, cluster: ClusterSettings, *, create: bool) -> None:
        self.database = Database(cluster, create=create)
        self.books = Bookkeeper(self.database)
        self.history = History(self.database)
        self.visits = VisitLog(self.database)
        self.statics = StaticHosts(self.database)
        self.alerts = AlertBoard(self.database)
        self.locks = Locks(cluster.ledger)

    def now(self) -> float:
        return self.database.now()

    def inbox(self) -> AbstractContextManager[Inbox]:
        return open_inbox(self.database)
