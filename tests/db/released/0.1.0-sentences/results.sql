BEGIN TRANSACTION;
CREATE TABLE alert_progress (
	revision INTEGER NOT NULL, 
	judged_up_to INTEGER NOT NULL, 
	CONSTRAINT pk_alert_progress PRIMARY KEY (revision)
);
INSERT INTO "alert_progress" VALUES(4,12);
CREATE TABLE alerts (
	id INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	series_id INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	dated_at DATETIME NOT NULL, 
	claimed_at DATETIME, 
	document TEXT NOT NULL, 
	CONSTRAINT pk_alerts PRIMARY KEY (id), 
	CONSTRAINT uq_alerts_fingerprint UNIQUE (fingerprint), 
	CONSTRAINT fk_alerts_series_id FOREIGN KEY(series_id) REFERENCES series (id)
);
INSERT INTO "alerts" VALUES(1,'aa3d407a7df4','03a953634e4b','missing',2,'acknowledged','2025-03-06 05:06:07.000000',NULL,'{"id":"aa3d407a7df4","group":"03a953634e4b","kind":"missing","case":"net-gone","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"cc431ccc19484107","row":"9f7122f9a5dda37a","last_good":{"run":"night-1","at":"2025-03-05T05:06:07Z","commit":"c1","runtime":null},"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":null,"diff_pct":null,"confirmed":false,"raised_at":"2026-12-30T00:34:30.156094Z","announced_at":null,"triage":"acknowledged","note":"Looked at.","link":null,"triaged_at":"2026-12-30T00:34:30.172559Z"}');
INSERT INTO "alerts" VALUES(2,'929d4678c52d','652ae25ca9ed','error',3,'open','2025-03-06 05:06:07.000000',NULL,'{"id":"929d4678c52d","group":"652ae25ca9ed","kind":"error","case":"net-broken","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"21f4f901b747b33a","row":"6aca18d019b2b21e","last_good":null,"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":null,"diff_pct":null,"confirmed":false,"raised_at":"2026-12-30T00:34:30.156424Z","announced_at":null,"triage":"open","note":null,"link":null,"triaged_at":null}');
INSERT INTO "alerts" VALUES(3,'8e514472cd00','03a953634e4b','rate',1,'acknowledged','2025-03-06 05:06:07.000000',NULL,'{"id":"8e514472cd00","group":"03a953634e4b","kind":"rate","case":"net","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"6f2625fd08a1290b","row":"19c2ddecd6bf23a1","last_good":{"run":"night-1","at":"2025-03-05T05:06:07Z","commit":"c1","runtime":null},"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":{"figure":"rate","yardstick":"09e8cd4df3657495","before":1.0,"after":0.5},"diff_pct":-50.0,"confirmed":false,"raised_at":"2026-12-30T00:34:30.167098Z","announced_at":null,"triage":"acknowledged","note":"Looked at.","link":null,"triaged_at":"2026-12-30T00:34:30.171942Z"}');
CREATE TABLE builds (
	id INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	build TEXT NOT NULL, 
	runtime TEXT, 
	"commit" TEXT, 
	CONSTRAINT pk_builds PRIMARY KEY (id), 
	CONSTRAINT uq_builds_fingerprint UNIQUE (fingerprint)
);
INSERT INTO "builds" VALUES(1,'09e8cd4df3657495','y1',NULL,NULL);
INSERT INTO "builds" VALUES(2,'23b8cdee6bbef0d1','current',NULL,NULL);
CREATE TABLE comparisons (
	id INTEGER NOT NULL, 
	run_id INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	shard BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	dated_at DATETIME NOT NULL, 
	series_old_id INTEGER NOT NULL, 
	series_new_id INTEGER NOT NULL, 
	build_old_id INTEGER NOT NULL, 
	build_new_id INTEGER NOT NULL, 
	speed TEXT NOT NULL, 
	accuracy TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	rate_old DOUBLE, 
	rate_new DOUBLE, 
	diff_pct DOUBLE, 
	low_pct DOUBLE, 
	high_pct DOUBLE, 
	threshold_pct DOUBLE, 
	compile_s_old DOUBLE, 
	compile_s_new DOUBLE, 
	peak_memory_mb_old DOUBLE, 
	peak_memory_mb_new DOUBLE, 
	tolerance_used DOUBLE, 
	CONSTRAINT pk_comparisons PRIMARY KEY (id), 
	CONSTRAINT uq_comparisons_run_id_fingerprint UNIQUE (run_id, fingerprint), 
	CONSTRAINT fk_comparisons_run_id FOREIGN KEY(run_id) REFERENCES runs (id), 
	CONSTRAINT fk_comparisons_series_old_id FOREIGN KEY(series_old_id) REFERENCES series (id), 
	CONSTRAINT fk_comparisons_series_new_id FOREIGN KEY(series_new_id) REFERENCES series (id), 
	CONSTRAINT fk_comparisons_build_old_id FOREIGN KEY(build_old_id) REFERENCES builds (id), 
	CONSTRAINT fk_comparisons_build_new_id FOREIGN KEY(build_new_id) REFERENCES builds (id)
);
INSERT INTO "comparisons" VALUES(1,1,'19c2ddecd6bf23a1',0,1,'nightly','2025-03-04 05:06:07.000000',1,1,1,2,'same','passed','ok',100.0,100.0,1.0,0.5,1.5,3.0,0.5,0.5,80.0,80.0,NULL);
INSERT INTO "comparisons" VALUES(2,1,'9f7122f9a5dda37a',0,1,'nightly','2025-03-04 05:06:07.000000',2,2,1,2,'same','passed','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(3,2,'19c2ddecd6bf23a1',0,1,'nightly','2025-03-05 05:06:07.000000',1,1,1,2,'same','passed','ok',100.0,100.0,1.0,0.5,1.5,3.0,0.5,0.5,80.0,80.0,NULL);
INSERT INTO "comparisons" VALUES(4,2,'9f7122f9a5dda37a',0,1,'nightly','2025-03-05 05:06:07.000000',2,2,1,2,'same','passed','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(5,3,'19c2ddecd6bf23a1',0,1,'nightly','2025-03-06 05:06:07.000000',1,1,1,2,'same','passed','ok',100.0,50.0,1.0,0.5,1.5,3.0,0.5,0.5,80.0,80.0,NULL);
INSERT INTO "comparisons" VALUES(6,3,'6aca18d019b2b21e',0,1,'nightly','2025-03-06 05:06:07.000000',3,3,1,2,'error','error','regressed',100.0,NULL,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(7,3,'13841fe2231d8843',0,1,'nightly','2025-03-06 05:06:07.000000',4,4,1,2,'same','known','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(8,3,'b68c3bbb50f44563',0,1,'nightly','2025-03-06 05:06:07.000000',5,5,1,2,'same','known','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(9,4,'19c2ddecd6bf23a1',0,1,'nightly','2025-03-07 05:06:07.000000',1,1,1,2,'same','passed','ok',100.0,50.0,1.0,0.5,1.5,3.0,0.5,0.5,80.0,80.0,NULL);
INSERT INTO "comparisons" VALUES(10,4,'6aca18d019b2b21e',0,1,'nightly','2025-03-07 05:06:07.000000',3,3,1,2,'error','error','regressed',100.0,NULL,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(11,4,'13841fe2231d8843',0,1,'nightly','2025-03-07 05:06:07.000000',4,4,1,2,'same','known','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "comparisons" VALUES(12,4,'b68c3bbb50f44563',0,1,'nightly','2025-03-07 05:06:07.000000',5,5,1,2,'same','known','ok',100.0,100.0,1.0,0.5,1.5,3.0,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE details (
	comparison_id INTEGER NOT NULL, 
	document TEXT NOT NULL, 
	CONSTRAINT pk_details PRIMARY KEY (comparison_id), 
	CONSTRAINT fk_details_comparison_id FOREIGN KEY(comparison_id) REFERENCES comparisons (id)
);
INSERT INTO "details" VALUES(1,'{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(2,'{"id":"net-gone/fused","case":"net-gone","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(3,'{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(4,'{"id":"net-gone/fused","case":"net-gone","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(5,'{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":50.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(6,'{"id":"net-broken/fused","case":"net-broken","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":"failed while compiling: no","log":null},"rate_old":100.0,"rate_new":null,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"error","accuracy":"error","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(7,'{"id":"net-excused/fused","case":"net-excused","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"Reported upstream.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(8,'{"id":"net-wrong/fused","case":"net-wrong","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"The old side is out alike.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(9,'{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":50.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(10,'{"id":"net-broken/fused","case":"net-broken","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":"failed while compiling: no","log":null},"rate_old":100.0,"rate_new":null,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"error","accuracy":"error","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(11,'{"id":"net-excused/fused","case":"net-excused","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"Reported upstream.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO "details" VALUES(12,'{"id":"net-wrong/fused","case":"net-wrong","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"The old side is out alike.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
CREATE TABLE fusewatch_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT fusewatch_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "fusewatch_version" VALUES('0001');
CREATE TABLE runs (
	id INTEGER NOT NULL, 
	run TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	dated_at DATETIME NOT NULL, 
	zoo TEXT, 
	"commit" TEXT, 
	pull_request BIGINT, 
	as_given BOOLEAN NOT NULL, 
	document TEXT NOT NULL, 
	CONSTRAINT pk_runs PRIMARY KEY (id), 
	CONSTRAINT uq_runs_run UNIQUE (run)
);
INSERT INTO "runs" VALUES(1,'night-0','nightly','2025-03-04 05:06:07.000000','synthetic -k net','c0',NULL,1,'{"schema":1,"run":"night-0","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-04T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c0","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO "runs" VALUES(2,'night-1','nightly','2025-03-05 05:06:07.000000','synthetic -k net','c1',NULL,1,'{"schema":1,"run":"night-1","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-05T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c1","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO "runs" VALUES(3,'night-2','nightly','2025-03-06 05:06:07.000000','synthetic -k net','c2',NULL,1,'{"schema":1,"run":"night-2","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-06T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c2","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO "runs" VALUES(4,'night-3','nightly','2025-03-07 05:06:07.000000','synthetic -k net','c3',NULL,1,'{"schema":1,"run":"night-3","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-07T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c3","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
CREATE TABLE series (
	id INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	"case" TEXT NOT NULL, 
	batch BIGINT, 
	precision TEXT, 
	shapes TEXT NOT NULL, 
	model_id TEXT, 
	variant TEXT NOT NULL, 
	variant_id TEXT, 
	threads BIGINT, 
	machine_kind TEXT NOT NULL, 
	cpu TEXT, 
	device TEXT, 
	CONSTRAINT pk_series PRIMARY KEY (id), 
	CONSTRAINT uq_series_fingerprint UNIQUE (fingerprint)
);
INSERT INTO "series" VALUES(1,'6f2625fd08a1290b','net',1,'fp32','{"x": [1, 3, 32, 32]}',NULL,'fused',NULL,1,'e4b1c611dc72eb21','X',NULL);
INSERT INTO "series" VALUES(2,'cc431ccc19484107','net-gone',1,'fp32','{"x": [1, 3, 32, 32]}',NULL,'fused',NULL,1,'e4b1c611dc72eb21','X',NULL);
INSERT INTO "series" VALUES(3,'21f4f901b747b33a','net-broken',1,'fp32','{"x": [1, 3, 32, 32]}',NULL,'fused',NULL,1,'e4b1c611dc72eb21','X',NULL);
INSERT INTO "series" VALUES(4,'ff91c315cef6b2fe','net-excused',1,'fp32','{"x": [1, 3, 32, 32]}',NULL,'fused',NULL,1,'e4b1c611dc72eb21','X',NULL);
INSERT INTO "series" VALUES(5,'b0786655664b96a2','net-wrong',1,'fp32','{"x": [1, 3, 32, 32]}',NULL,'fused',NULL,1,'e4b1c611dc72eb21','X',NULL);
CREATE TABLE shards (
	run_id INTEGER NOT NULL, 
	shard BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	finished_at DATETIME, 
	heartbeat_at DATETIME NOT NULL, 
	recorder TEXT, 
	host TEXT, 
	pid INTEGER, 
	process_started DOUBLE, 
	document TEXT NOT NULL, 
	CONSTRAINT pk_shards PRIMARY KEY (run_id, shard), 
	CONSTRAINT fk_shards_run_id FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "shards" VALUES(1,1,'finished',NULL,'2026-12-30 00:34:30',NULL,NULL,NULL,NULL,'{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO "shards" VALUES(2,1,'finished',NULL,'2026-12-30 00:34:30',NULL,NULL,NULL,NULL,'{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO "shards" VALUES(3,1,'finished',NULL,'2026-12-30 00:34:30',NULL,NULL,NULL,NULL,'{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO "shards" VALUES(4,1,'finished',NULL,'2026-12-30 00:34:30',NULL,NULL,NULL,NULL,'{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
CREATE INDEX ix_runs_dated_at ON runs (dated_at);
CREATE INDEX ix_runs_kind_dated_at ON runs (kind, dated_at);
CREATE INDEX ix_runs_pull_request ON runs (pull_request);
CREATE INDEX ix_runs_commit ON runs ("commit");
CREATE INDEX ix_comparisons_run_id_verdict ON comparisons (run_id, verdict);
CREATE INDEX ix_comparisons_series_old_id_dated_at ON comparisons (series_old_id, dated_at);
CREATE INDEX ix_comparisons_series_new_id_dated_at ON comparisons (series_new_id, dated_at);
CREATE INDEX ix_alerts_group ON alerts ("group");
CREATE INDEX ix_alerts_series_id ON alerts (series_id);
CREATE INDEX ix_alerts_state_dated_at ON alerts (state, dated_at);
COMMIT;
