-- A state file of format version 1, as dumped by SQLite. Later releases must open it.
PRAGMA application_id = 1178882625;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE arrivals (sequence INTEGER PRIMARY KEY, id TEXT, arrival TEXT, application TEXT);
INSERT INTO "arrivals" VALUES(0,'app-1','["d0",0.0,1.5,1.0,1000000000.0,1e-27,0.2,{"edge":2000000000.0},{"edge":8000000.0},{"edge":16000000.0}]','{"name":"application","tasks":[{"name":"a","cycles":100000000.0},{"name":"b","cycles":200000000.0,"after":["a"]}],"items":[{"name":"a","size_bytes":100000.0,"producer":"a","consumers":["b"],"result":false},{"name":"b","size_bytes":50000.0,"producer":"b","consumers":[],"result":true}]}');
INSERT INTO "arrivals" VALUES(1,'app-2','["d1",1.0,1.5,1.0,1000000000.0,1e-27,0.2,{"edge":2000000000.0},{"edge":8000000.0},{"edge":16000000.0}]','{"name":"application","tasks":[{"name":"a","cycles":100000000.0},{"name":"b","cycles":200000000.0,"after":["a"]}],"items":[{"name":"a","size_bytes":100000.0,"producer":"a","consumers":["b"],"result":false},{"name":"b","size_bytes":50000.0,"producer":"b","consumers":[],"result":true}]}');
CREATE TABLE delay_ratios (sequence INTEGER PRIMARY KEY, has_estimates INTEGER, ratio REAL);
INSERT INTO "delay_ratios" VALUES(0,0,1.4615384615384612);
CREATE TABLE devices (name TEXT PRIMARY KEY, record TEXT);
INSERT INTO "devices" VALUES('d1','{"settings":{},"reserved":{"cpu":[],"uplink":[],"downlink":[]},"links":{"uplink":{"edge":[8000000.0,0.0,0.0,0.0]},"downlink":{"edge":[16000000.0,0.0,0.0,0.0]}}}');
INSERT INTO "devices" VALUES('d0','{"settings":{},"reserved":{"cpu":[],"uplink":[],"downlink":[]},"links":{"uplink":{"edge":[8000000.0,800000.0,0.19999999999999998,0.35]},"downlink":{"edge":[16000000.0,0.0,0.0,0.0]}}}');
CREATE TABLE estimates (
    app BLOB, subject BLOB, declared REAL, measured REAL, sample_count INTEGER,
    UNIQUE (app, subject)
);
INSERT INTO "estimates" VALUES(X'C443E731D1DA36F597C5E989',X'3F627CBDBE9A2CAA965FA9B4',100000000.0,150000000.0,1);
CREATE TABLE first_runs (ratio REAL);
INSERT INTO "first_runs" VALUES(1.5);
CREATE TABLE jobs (
    sequence INTEGER PRIMARY KEY, is_open INTEGER, status TEXT, work TEXT, record TEXT
);
INSERT INTO "jobs" VALUES(0,0,'admitted','[[150000000.0,200000000.0],[100000.0,50000.0]]','{"sequence":0,"id":"app-1","request_digest":"cc1666de7f138d5fd056b490571be288","requested_at_s":0.0,"activities":[["cpu","local",0,[],1.0,1000000000.0,0.0,0.15,"finished"],["uplink","edge",0,[0],1.0,8000000.0,0.15,0.35,"finished"],["server","edge",1,[0,1],1.0,2000000000.0,0.35,0.44999999999999996,"planned"],["downlink","edge",1,[2],1.0,16000000.0,0.44999999999999996,0.475,"planned"]],"busy_until_s":{"cpu_busy_until_s":0.0,"uplink_busy_until_s":0.0,"downlink_busy_until_s":0.0},"has_estimates":false,"planned_delay_s":0.32500000000000007,"promised_delay_s":0.32500000000000007,"status":"admitted","revision":4,"is_revision_unsent":false,"counted_as":"met"}');
INSERT INTO "jobs" VALUES(1,1,'admitted','[[150000000.0,200000000.0],[100000.0,50000.0]]','{"sequence":1,"id":"app-2","request_digest":"c9fa806532e961e865db3e5292d5a895","requested_at_s":1.0,"activities":[["cpu","local",0,[],1.0,1000000000.0,1.0,1.15,"started"],["uplink","edge",0,[0],1.0,8000000.0,1.15,1.25,"planned"],["server","edge",1,[0,1],1.0,2000000000.0,1.25,1.35,"planned"],["downlink","edge",1,[2],1.0,16000000.0,1.35,1.375,"planned"]],"busy_until_s":{"cpu_busy_until_s":0.0,"uplink_busy_until_s":0.0,"downlink_busy_until_s":0.0},"has_estimates":false,"planned_delay_s":0.375,"promised_delay_s":0.375,"status":"admitted","revision":0,"is_revision_unsent":false,"counted_as":null}');
CREATE TABLE site (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
INSERT INTO "site" VALUES('counters','{"now_s":1.0,"is_clock_set":true,"arrival_count":2,"first_sequence":0,"generated_id_count":2,"rejected_count":0,"finished_count":1,"missed_count":0,"offered_load":0.07295502936517767,"last_arrival_s":1.0}');
INSERT INTO "site" VALUES('servers','{"edge":{"cpu_hz":2000000000.0,"reserved":[],"is_down":false}}');
INSERT INTO "site" VALUES('site_file','{"servers":{"edge":{"cpu_hz":2000000000.0,"reserved":[],"is_down":false}},"devices":{"d0":{"settings":{},"reserved":{"cpu":[],"uplink":[],"downlink":[]},"links":{"uplink":{"edge":[8000000.0,0.0,0.0,0.0]},"downlink":{"edge":[16000000.0,0.0,0.0,0.0]}}},"d1":{"settings":{},"reserved":{"cpu":[],"uplink":[],"downlink":[]},"links":{"uplink":{"edge":[8000000.0,0.0,0.0,0.0]},"downlink":{"edge":[16000000.0,0.0,0.0,0.0]}}}}}');
CREATE INDEX arrivals_by_id ON arrivals (id);
CREATE VIEW history AS SELECT sequence, arrival, application, work
    FROM arrivals JOIN jobs USING (sequence) WHERE status = 'admitted';
COMMIT;
