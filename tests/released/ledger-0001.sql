-- A ledger of format 0001, as commit 6b5c451 writes it. Never edit or regenerate this file.
PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE activities (
	id INTEGER NOT NULL, 
	node_id INTEGER NOT NULL, 
	at FLOAT NOT NULL, 
	activity TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "activities" VALUES(1,1,1700000500.0,'draining');
INSERT INTO "activities" VALUES(2,2,1700000500.0,'booting');
INSERT INTO "activities" VALUES(3,3,1700000500.0,'busy');
INSERT INTO "activities" VALUES(4,4,1700000500.0,'idle');
INSERT INTO "activities" VALUES(5,5,1700000500.0,'draining');
INSERT INTO "activities" VALUES(6,6,1700000500.0,'held');
INSERT INTO "activities" VALUES(7,7,1700000500.0,'unobserved');
INSERT INTO "activities" VALUES(8,8,1700000500.0,'booting');
INSERT INTO "activities" VALUES(9,9,1700000500.0,'busy');
INSERT INTO "activities" VALUES(10,10,1700000500.0,'idle');
INSERT INTO "activities" VALUES(11,11,1700000500.0,'draining');
INSERT INTO "activities" VALUES(12,12,1700000500.0,'held');
INSERT INTO "activities" VALUES(13,13,1700000500.0,'unobserved');
INSERT INTO "activities" VALUES(14,1,1700000600.0,NULL);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE alerts (
	id INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	code TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	text TEXT NOT NULL, 
	raised_at FLOAT NOT NULL, 
	announced BOOLEAN NOT NULL, 
	cleared_at FLOAT, 
	PRIMARY KEY (id)
);
INSERT INTO "alerts" VALUES(1,'the rules','stuck ip-10-0-0-1','stuck','ip-10-0-0-1','draining for 6h',1700000070.5,1,NULL);
INSERT INTO "alerts" VALUES(2,'the pass','','outage','','the pass fails',1700000071.5,1,1700000072.5);
CREATE TABLE cluster (
	name TEXT NOT NULL, 
	region TEXT NOT NULL, 
	boot_id TEXT NOT NULL, 
	created_at FLOAT NOT NULL, 
	clock_offset FLOAT NOT NULL, 
	next_node_id INTEGER NOT NULL, 
	observed_at FLOAT, 
	passed_at FLOAT, 
	intake_since FLOAT, 
	intake_until FLOAT, 
	paused TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "cluster" VALUES('demo','us-west-2','head-boot',1700000500.0,1699990000.5,14,1700000400.5,1700000401.5,1700000402.5,1700000403.5,'by alice: upgrade');
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value INTEGER NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('accepted',4);
INSERT INTO "counters" VALUES('foreign',3);
INSERT INTO "counters" VALUES('ignored',2);
INSERT INTO "counters" VALUES('set_aside',1);
CREATE TABLE departures (
	node_id INTEGER NOT NULL, 
	job TEXT NOT NULL, 
	host TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	fate TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	note TEXT NOT NULL, 
	memo TEXT NOT NULL, 
	started_at FLOAT NOT NULL, 
	at FLOAT NOT NULL, 
	instance_id TEXT, 
	confirmed BOOLEAN NOT NULL, 
	PRIMARY KEY (node_id, job, started_at)
);
INSERT INTO "departures" VALUES(1,'32_3','ip-10-0-0-1.example','bob','requeued','its instance was stopped','','{"restarts": 2, "release": true, "unpin": true, "on_live_nodes": true}',1700000083.0,1700000500.0,'i-00000000000000001',0);
INSERT INTO "departures" VALUES(1,'7','ip-10-0-0-1.example','bob','requeued','its instance was stopped','it stays held','',1700000080.0,1700000500.0,'i-00000000000000001',1);
INSERT INTO "departures" VALUES(1,'9.3','ip-10-0-0-1.example','bob','deleted','its instance was stopped','not rerunnable','',1700000081.0,1700000500.0,'i-00000000000000001',1);
INSERT INTO "departures" VALUES(1,'11','ip-10-0-0-1.example','bob','continued','its instance was stopped','it was submitted with --no-kill','',1700000082.0,1700000500.0,'i-00000000000000001',1);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	at FLOAT NOT NULL, 
	node_id INTEGER, 
	host TEXT, 
	instance_id TEXT, 
	state TEXT, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1700000500.0,1,'ip-10-0-0-1.example','i-00000000000000001','terminating','{"code":"terminating","text":"asking AWS to terminate it","tone":"alert"}');
INSERT INTO "events" VALUES(2,1700000500.0,2,'ip-10-0-0-2','i-00000000000000002','booting','{"code":"busy","text":"it has job 7","tone":"routine"}');
INSERT INTO "events" VALUES(3,1700000500.0,3,'ip-10-0-0-3','i-00000000000000003','active','{"code":"busy","text":"it has job 7","tone":"notable"}');
INSERT INTO "events" VALUES(4,1700000500.0,4,'ip-10-0-0-4','i-00000000000000004','draining','{"code":"busy","text":"it has job 7","tone":"alert"}');
INSERT INTO "events" VALUES(5,1700000500.0,5,'ip-10-0-0-5','i-00000000000000005','drained','{"code":"busy","text":"it has job 7","tone":"routine"}');
INSERT INTO "events" VALUES(6,1700000500.0,6,'ip-10-0-0-6','i-00000000000000006','terminating','{"code":"busy","text":"it has job 7","tone":"notable"}');
INSERT INTO "events" VALUES(7,1700000500.0,7,'ip-10-0-0-7','i-00000000000000007','reaping','{"code":"busy","text":"it has job 7","tone":"alert"}');
INSERT INTO "events" VALUES(8,1700000500.0,8,'ip-10-0-0-8','i-00000000000000008','gone','{"code":"busy","text":"it has job 7","tone":"routine"}');
INSERT INTO "events" VALUES(9,1700000500.0,10,'ip-10-0-0-10','i-0000000000000000a','suspect','{"code":"busy","text":"it has job 7","tone":"alert"}');
INSERT INTO "events" VALUES(10,1700000500.0,11,'ip-10-0-0-11','i-0000000000000000b','booting','{"code":"busy","text":"it has job 7","tone":"routine"}');
INSERT INTO "events" VALUES(11,1700000500.0,12,'ip-10-0-0-12','i-0000000000000000c','active','{"code":"busy","text":"it has job 7","tone":"notable"}');
INSERT INTO "events" VALUES(12,1700000500.0,13,'ip-10-0-0-13','i-0000000000000000d','draining','{"code":"busy","text":"it has job 7","tone":"alert"}');
INSERT INTO "events" VALUES(13,1700000500.0,NULL,NULL,NULL,NULL,'{"code":"breaker_open","text":"pool compute: launches stop","tone":"alert"}');
INSERT INTO "events" VALUES(14,1700000500.0,NULL,NULL,NULL,NULL,'{"code":"paused","text":"paused by alice: upgrade","tone":"notable"}');
INSERT INTO "events" VALUES(15,1700000500.0,1,'ip-10-0-0-1.example','i-00000000000000001',NULL,'{"code":"job_requeued","text":"job 7 of bob was requeued (it stays held), because its instance was stopped","tone":"notable"}');
INSERT INTO "events" VALUES(16,1700000500.0,1,'ip-10-0-0-1.example','i-00000000000000001',NULL,'{"code":"job_deleted","text":"job 9.3 of bob was deleted (not rerunnable), because its instance was stopped","tone":"notable"}');
INSERT INTO "events" VALUES(17,1700000500.0,1,'ip-10-0-0-1.example','i-00000000000000001',NULL,'{"code":"job_continued","text":"job 11 of bob runs on without it (it was submitted with --no-kill), because its instance was stopped","tone":"notable"}');
CREATE TABLE gaps (
	id INTEGER NOT NULL, 
	began_at FLOAT NOT NULL, 
	ended_at FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "gaps" VALUES(1,0.0,1700000500.0);
INSERT INTO "gaps" VALUES(2,1700000520.0,1700000540.0);
CREATE TABLE host_keys (
	machine TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	PRIMARY KEY (machine)
);
INSERT INTO "host_keys" VALUES('i-00000000000000001','ssh-ed25519 AAAA');
CREATE TABLE nodes (
	id INTEGER NOT NULL, 
	instance_id TEXT, 
	pool TEXT, 
	host TEXT, 
	address TEXT, 
	state TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	fence TEXT NOT NULL, 
	admin_fence TEXT NOT NULL, 
	dismissed TEXT NOT NULL, 
	since FLOAT NOT NULL, 
	joined BOOLEAN NOT NULL, 
	detached BOOLEAN NOT NULL, 
	tallied BOOLEAN NOT NULL, 
	launched_at FLOAT, 
	idle_since FLOAT, 
	last_seen FLOAT, 
	fenced_at FLOAT, 
	placement TEXT, 
	"order" TEXT, 
	hold TEXT, 
	trouble TEXT, 
	refusal TEXT, 
	termination TEXT, 
	ending TEXT, 
	notice TEXT, 
	silence TEXT, 
	boot_id TEXT, 
	reboot TEXT, 
	activity TEXT, 
	hooked_at FLOAT, 
	PRIMARY KEY (id)
);
INSERT INTO "nodes" VALUES(1,'i-00000000000000001','compute','ip-10-0-0-1.example','10.0.0.1','terminating','{"code":"terminating","text":"asking AWS to terminate it","tone":"alert"}','["all.q"]','["long.q"]','["idle","boot_timeout","operator","unreachable","aws","spot","hook","maintenance","rebalance"]',1700000001.5,1,1,1,1700000000.0,1700000002.5,1700000003.5,1700000004.5,'{"hostgroup":["@allhosts"],"queue":["direct.q"],"disabled":["all.q","long.q"]}','{"cause":"operator","terminate":true,"evict_at":1700000005.5,"doubt":null,"listed":false}','{"reason":"by alice: debugging","until":1700000011.5}','{"step":"detach","cause":"denied","failures":2,"retry_at":1700000012.5}','{"step":"terminate","cause":"AccessDenied","failures":3,"retry_at":1700000013.5}','{"asked_at":1700000014.5,"decrement":true,"accepted":true}','stopped','{"cause":"maintenance","terminate":false,"evict_at":1700000006.5,"doubt":"its sender is unknown","listed":true}','{"since":1700000008.5,"widespread":true}','boot-2','{"booted_at":1700000009.5,"settled_at":1700000010.5}','draining',1700000007.5);
INSERT INTO "nodes" VALUES(2,'i-00000000000000002','compute','ip-10-0-0-2','10.0.0.2','booting','{"code":"busy","text":"it has job 7","tone":"routine"}','[]','[]','[]',1700000100.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"idle","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"fence","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'terminated',NULL,NULL,NULL,NULL,'booting',NULL);
INSERT INTO "nodes" VALUES(3,'i-00000000000000003','compute','ip-10-0-0-3','10.0.0.3','active','{"code":"busy","text":"it has job 7","tone":"notable"}','[]','[]','[]',1700000101.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"boot_timeout","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"probe","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'stopped',NULL,NULL,NULL,NULL,'busy',NULL);
INSERT INTO "nodes" VALUES(4,'i-00000000000000004','compute','ip-10-0-0-4','10.0.0.4','draining','{"code":"busy","text":"it has job 7","tone":"alert"}','[]','[]','[]',1700000102.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"operator","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"evict","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'replaced',NULL,NULL,NULL,NULL,'idle',NULL);
INSERT INTO "nodes" VALUES(5,'i-00000000000000005','compute','ip-10-0-0-5','10.0.0.5','drained','{"code":"busy","text":"it has job 7","tone":"routine"}','[]','[]','[]',1700000103.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"unreachable","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"restore","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'presumed',NULL,NULL,NULL,NULL,'draining',NULL);
INSERT INTO "nodes" VALUES(6,'i-00000000000000006','compute','ip-10-0-0-6','10.0.0.6','terminating','{"code":"busy","text":"it has job 7","tone":"notable"}','[]','[]','[]',1700000104.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"aws","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"unfence","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'terminated',NULL,NULL,NULL,NULL,'held',NULL);
INSERT INTO "nodes" VALUES(7,'i-00000000000000007','compute','ip-10-0-0-7','10.0.0.7','reaping','{"code":"busy","text":"it has job 7","tone":"alert"}','[]','[]','[]',1700000105.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"spot","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"add","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'stopped',NULL,NULL,NULL,NULL,'unobserved',NULL);
INSERT INTO "nodes" VALUES(8,'i-00000000000000008','compute','ip-10-0-0-8','10.0.0.8','gone','{"code":"busy","text":"it has job 7","tone":"routine"}','[]','[]','[]',1700000106.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"hook","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"detach","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'replaced',NULL,NULL,NULL,NULL,'booting',NULL);
INSERT INTO "nodes" VALUES(9,'i-00000000000000009','compute','ip-10-0-0-9','10.0.0.9','unmanaged','{"code":"busy","text":"it has job 7","tone":"notable"}','[]','[]','[]',1700000107.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"maintenance","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"purge","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'presumed',NULL,NULL,NULL,NULL,'busy',NULL);
INSERT INTO "nodes" VALUES(10,'i-0000000000000000a','compute','ip-10-0-0-10','10.0.0.10','suspect','{"code":"busy","text":"it has job 7","tone":"alert"}','[]','[]','[]',1700000108.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"rebalance","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"protect","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'terminated',NULL,NULL,NULL,NULL,'idle',NULL);
INSERT INTO "nodes" VALUES(11,'i-0000000000000000b','compute','ip-10-0-0-11','10.0.0.11','booting','{"code":"busy","text":"it has job 7","tone":"routine"}','[]','[]','[]',1700000109.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"idle","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"visit","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'stopped',NULL,NULL,NULL,NULL,'draining',NULL);
INSERT INTO "nodes" VALUES(12,'i-0000000000000000c','compute','ip-10-0-0-12','10.0.0.12','active','{"code":"busy","text":"it has job 7","tone":"notable"}','[]','[]','[]',1700000110.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"boot_timeout","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"terminate","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'replaced',NULL,NULL,NULL,NULL,'held',NULL);
INSERT INTO "nodes" VALUES(13,'i-0000000000000000d','compute','ip-10-0-0-13','10.0.0.13','draining','{"code":"busy","text":"it has job 7","tone":"alert"}','[]','[]','[]',1700000111.0,0,0,0,1700000000.0,NULL,NULL,NULL,NULL,'{"cause":"operator","terminate":false,"evict_at":null,"doubt":null,"listed":false}',NULL,'{"step":"release","cause":"no","failures":1,"retry_at":1700000200.0}',NULL,NULL,'presumed',NULL,NULL,NULL,NULL,'unobserved',NULL);
CREATE TABLE notices (
	instance_id TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	event TEXT NOT NULL, 
	issued_at FLOAT NOT NULL, 
	deadline FLOAT, 
	expires_at FLOAT, 
	cancelled BOOLEAN NOT NULL, 
	doubt TEXT, 
	PRIMARY KEY (instance_id, cause, event)
);
INSERT INTO "notices" VALUES('i-00000000000000001','rebalance','event-1',1700000040.5,1700000041.5,1700000042.5,1,'its sender is unknown');
CREATE TABLE pools (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "pools" VALUES('compute','{"reason":{"code":"breaker_open","text":"launches stop","tone":"alert"},"asked":4,"asked_at":1700000020.5,"short_since":1700000021.5,"setback":{"cause":"no capacity","strikes":2,"retry_at":1700000022.5},"trouble":{"cause":"throttled","strikes":3,"retry_at":1700000023.5},"failures":5,"last_failure":"i-0000000000000000f","proven_before":6,"breaker":{"trips":7,"trial_at":1700000024.5},"suspended":true}');
CREATE TABLE reports (
	instance_id TEXT NOT NULL, 
	boot_id TEXT NOT NULL, 
	notices TEXT NOT NULL, 
	former_boots TEXT NOT NULL, 
	start_problem TEXT NOT NULL, 
	sequence INTEGER NOT NULL, 
	jobs INTEGER NOT NULL, 
	logins INTEGER NOT NULL, 
	sent_at FLOAT NOT NULL, 
	active_at FLOAT NOT NULL, 
	heartbeat_seconds FLOAT NOT NULL, 
	hold BOOLEAN NOT NULL, 
	doubted BOOLEAN NOT NULL, 
	booted_at FLOAT, 
	uptime_seconds FLOAT, 
	PRIMARY KEY (instance_id)
);
INSERT INTO "reports" VALUES('i-00000000000000001','boot-2','[{"instance_id":"i-00000000000000001","cause":"spot","event":"watcher","issued_at":1700000040.5,"deadline":1700000041.5,"expires_at":1700000042.5,"cancelled":true,"doubt":"its sender is unknown"}]','["boot-1"]','start_command exited 7',81234567,2,1,1700000043.5,1700000044.5,60.0,1,1,1700000045.5,81.5);
CREATE TABLE set_aside (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	message_id TEXT NOT NULL, 
	at FLOAT NOT NULL, 
	sent_at FLOAT NOT NULL, 
	cause TEXT NOT NULL, 
	body TEXT NOT NULL, 
	UNIQUE (message_id)
);
INSERT INTO "set_aside" VALUES(1,'message-1',1700000500.0,1700000046.5,'the body is not JSON','junk');
CREATE TABLE stalls (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "stalls" VALUES('0123456789abcdef','{"watched":"node 1","since":1700000030.5,"passed_over":"41","gathering":"42","gathering_since":1700000031.5,"bar":{"pools":["compute","large"],"reason":{"code":"stalled","text":"it stayed waiting","tone":"notable"},"strikes":2,"until":1700000032.5,"waiting":3,"running":4,"running_there":5,"beside":[1,2]}}');
CREATE TABLE static_hosts (
	host TEXT NOT NULL, 
	fence TEXT NOT NULL, 
	PRIMARY KEY (host)
);
INSERT INTO "static_hosts" VALUES('rack1','["all.q"]');
CREATE TABLE visits (
	node_id INTEGER NOT NULL, 
	purpose TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	output TEXT NOT NULL, 
	began_at FLOAT NOT NULL, 
	limit_seconds FLOAT NOT NULL, 
	answered_before BOOLEAN NOT NULL, 
	ended_at FLOAT, 
	reception TEXT, 
	command TEXT, 
	PRIMARY KEY (node_id, purpose)
);
INSERT INTO "visits" VALUES(1,'probe','it exited 3','disk full',1700000050.5,120.0,1,1700000060.5,'done','sync');
INSERT INTO "visits" VALUES(1,'join_command','it exited 3','disk full',1700000051.5,120.0,1,1700000060.5,'failed','sync');
INSERT INTO "visits" VALUES(1,'before_terminate','it exited 3','disk full',1700000052.5,120.0,1,1700000060.5,'unable','sync');
INSERT INTO "visits" VALUES(1,'console','it exited 3','disk full',1700000053.5,120.0,1,1700000060.5,'silent','sync');
CREATE INDEX ix_nodes_state ON nodes (state);
CREATE INDEX ix_nodes_since ON nodes (since);
CREATE INDEX ix_nodes_instance_id ON nodes (instance_id);
CREATE INDEX ix_events_node_id ON events (node_id);
CREATE INDEX ix_activities_node_id ON activities (node_id);
CREATE INDEX ix_departures_confirmed ON departures (confirmed);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('set_aside',1);
COMMIT;
