import pytest

from nodecore.aws import AwsError
from sqswatcher.daemon.alerts import Alerter
from sqswatcher.ledger.database import LedgerError
from sqswatcher.model.alerts import Activity, AlertCondition
from sqswatcher.model.reason_codes import ReasonCode

STUCK = AlertCondition(ReasonCode.STUCK, "draining for 7h", "node1")


class Topic(list):
    down = False

    def publish(self, subject, document):
        if self.down:
            raise AwsError("SNS is down")
        self.append((document["status"], [alert["subject"] for alert in document["alerts"]]))


@pytest.fixture
def topic():
    return Topic()


@pytest.fixture
def start(settings, ledger, topic):
    no_delay = settings.cluster.model_copy(update={"reconcile_interval": 0})
    return lambda: Alerter(no_delay, ledger.alerts, topic)


def test_a_transient_fault_raises_no_alert(settings, ledger, topic):
    alerter = Alerter(settings.cluster, ledger.alerts, topic)

    for error in (AwsError("throttled"), None):
        alerter.note_result(Activity.PASS, error)
        alerter.deliver()

    assert topic == ledger.history.events(None, None) == []


def test_alerts_that_come_together_are_sent_together_and_once_across_a_restart(start, topic):
    conditions = [STUCK, AlertCondition(ReasonCode.STUCK, "draining for 8h", "node2")]

    for seen in (conditions, conditions, conditions[1:], conditions[1:]):
        alerter = start()
        alerter.report(Activity.RULES, seen)
        alerter.deliver()

    assert topic == [("alert", ["node1", "node2"]), ("all_clear", ["node1"])]


def test_what_sns_missed_is_sent_later_in_order(start, topic, ledger):
    alerter, topic.down = start(), True
    for seen, active in [([STUCK], 1), ([], 0)]:
        alerter.report(Activity.RULES, seen)
        with pytest.raises(AwsError):
            alerter.deliver()
        assert len(ledger.alerts.active()) == active

    topic.down = False
    start().deliver()

    assert topic == [("alert", ["node1"]), ("all_clear", ["node1"])]
    assert ledger.alerts.load() == []


def test_a_full_disk_alert_is_sent_though_it_cannot_be_recorded(start, topic, ledger):
    alerter = start()
    with ledger.database.transaction() as connection:
        connection.connection.execute("PRAGMA query_only = ON")

    alerter.note_result(Activity.PASS, LedgerError("disk is full"))
    for _ in range(2):
        with pytest.raises(LedgerError):
            alerter.deliver()

    assert topic == [("alert", [None])]


def test_an_active_alerts_text_is_updated_and_is_not_sent_again(start, topic, ledger):
    alerter = start()
    for hours in (7, 8):
        alerter.report(
            Activity.RULES, [AlertCondition(ReasonCode.STUCK, f"draining for {hours}h", "node1")]
        )
        alerter.deliver()

    assert [alert.text for alert in ledger.alerts.active()] == ["draining for 8h"]
    assert topic == [("alert", ["node1"])]
