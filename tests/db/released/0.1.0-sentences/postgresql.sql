SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.alert_progress (
    revision integer NOT NULL,
    judged_up_to integer NOT NULL
);
CREATE TABLE public.alerts (
    id integer NOT NULL,
    fingerprint text NOT NULL,
    "group" text NOT NULL,
    kind text NOT NULL,
    series_id integer NOT NULL,
    state text NOT NULL,
    dated_at timestamp with time zone NOT NULL,
    claimed_at timestamp with time zone,
    document text NOT NULL
);
CREATE SEQUENCE public.alerts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.alerts_id_seq OWNED BY public.alerts.id;
CREATE TABLE public.builds (
    id integer NOT NULL,
    fingerprint text NOT NULL,
    build text NOT NULL,
    runtime text,
    commit text
);
CREATE SEQUENCE public.builds_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.builds_id_seq OWNED BY public.builds.id;
CREATE TABLE public.comparisons (
    id integer NOT NULL,
    run_id integer NOT NULL,
    fingerprint text NOT NULL,
    "position" bigint NOT NULL,
    shard bigint NOT NULL,
    kind text NOT NULL,
    dated_at timestamp with time zone NOT NULL,
    series_old_id integer NOT NULL,
    series_new_id integer NOT NULL,
    build_old_id integer NOT NULL,
    build_new_id integer NOT NULL,
    speed text NOT NULL,
    accuracy text NOT NULL,
    verdict text NOT NULL,
    rate_old double precision,
    rate_new double precision,
    diff_pct double precision,
    low_pct double precision,
    high_pct double precision,
    threshold_pct double precision,
    compile_s_old double precision,
    compile_s_new double precision,
    peak_memory_mb_old double precision,
    peak_memory_mb_new double precision,
    tolerance_used double precision
);
CREATE SEQUENCE public.comparisons_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.comparisons_id_seq OWNED BY public.comparisons.id;
CREATE TABLE public.details (
    comparison_id integer NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.fusewatch_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.runs (
    id integer NOT NULL,
    run text NOT NULL,
    kind text NOT NULL,
    dated_at timestamp with time zone NOT NULL,
    zoo text,
    commit text,
    pull_request bigint,
    as_given boolean NOT NULL,
    document text NOT NULL
);
CREATE SEQUENCE public.runs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.runs_id_seq OWNED BY public.runs.id;
CREATE TABLE public.series (
    id integer NOT NULL,
    fingerprint text NOT NULL,
    "case" text NOT NULL,
    batch bigint,
    "precision" text,
    shapes text NOT NULL,
    model_id text,
    variant text NOT NULL,
    variant_id text,
    threads bigint,
    machine_kind text NOT NULL,
    cpu text,
    device text
);
CREATE SEQUENCE public.series_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.series_id_seq OWNED BY public.series.id;
CREATE TABLE public.shards (
    run_id integer NOT NULL,
    shard bigint NOT NULL,
    state text NOT NULL,
    finished_at timestamp with time zone,
    heartbeat_at timestamp with time zone NOT NULL,
    recorder text,
    host text,
    pid integer,
    process_started double precision,
    document text NOT NULL
);
ALTER TABLE ONLY public.alerts ALTER COLUMN id SET DEFAULT nextval('public.alerts_id_seq'::regclass);
ALTER TABLE ONLY public.builds ALTER COLUMN id SET DEFAULT nextval('public.builds_id_seq'::regclass);
ALTER TABLE ONLY public.comparisons ALTER COLUMN id SET DEFAULT nextval('public.comparisons_id_seq'::regclass);
ALTER TABLE ONLY public.runs ALTER COLUMN id SET DEFAULT nextval('public.runs_id_seq'::regclass);
ALTER TABLE ONLY public.series ALTER COLUMN id SET DEFAULT nextval('public.series_id_seq'::regclass);
INSERT INTO public.alert_progress VALUES (4, 12);
INSERT INTO public.alerts VALUES (1, 'aa3d407a7df4', '03a953634e4b', 'missing', 2, 'acknowledged', '2025-03-06 05:06:07+00', NULL, '{"id":"aa3d407a7df4","group":"03a953634e4b","kind":"missing","case":"net-gone","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"cc431ccc19484107","row":"9f7122f9a5dda37a","last_good":{"run":"night-1","at":"2025-03-05T05:06:07Z","commit":"c1","runtime":null},"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":null,"diff_pct":null,"confirmed":false,"raised_at":"2026-12-30T00:34:30.156094Z","announced_at":null,"triage":"acknowledged","note":"Looked at.","link":null,"triaged_at":"2026-12-30T00:34:30.172559Z"}');
INSERT INTO public.alerts VALUES (2, '929d4678c52d', '652ae25ca9ed', 'error', 3, 'open', '2025-03-06 05:06:07+00', NULL, '{"id":"929d4678c52d","group":"652ae25ca9ed","kind":"error","case":"net-broken","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"21f4f901b747b33a","row":"6aca18d019b2b21e","last_good":null,"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":null,"diff_pct":null,"confirmed":false,"raised_at":"2026-12-30T00:34:30.156424Z","announced_at":null,"triage":"open","note":null,"link":null,"triaged_at":null}');
INSERT INTO public.alerts VALUES (3, '8e514472cd00', '03a953634e4b', 'rate', 1, 'acknowledged', '2025-03-06 05:06:07+00', NULL, '{"id":"8e514472cd00","group":"03a953634e4b","kind":"rate","case":"net","batch":1,"variant":"fused","zoo":"synthetic -k net","cpu":"X","series":"6f2625fd08a1290b","row":"19c2ddecd6bf23a1","last_good":{"run":"night-1","at":"2025-03-05T05:06:07Z","commit":"c1","runtime":null},"first_bad":{"run":"night-2","at":"2025-03-06T05:06:07Z","commit":"c2","runtime":null},"recovered":null,"levels":{"figure":"rate","yardstick":"09e8cd4df3657495","before":1.0,"after":0.5},"diff_pct":-50.0,"confirmed":false,"raised_at":"2026-12-30T00:34:30.167098Z","announced_at":null,"triage":"acknowledged","note":"Looked at.","link":null,"triaged_at":"2026-12-30T00:34:30.171942Z"}');
INSERT INTO public.builds VALUES (1, '09e8cd4df3657495', 'y1', NULL, NULL);
INSERT INTO public.builds VALUES (2, '23b8cdee6bbef0d1', 'current', NULL, NULL);
INSERT INTO public.comparisons VALUES (1, 1, '19c2ddecd6bf23a1', 0, 1, 'nightly', '2025-03-04 05:06:07+00', 1, 1, 1, 2, 'same', 'passed', 'ok', 100, 100, 1, 0.5, 1.5, 3, 0.5, 0.5, 80, 80, NULL);
INSERT INTO public.comparisons VALUES (2, 1, '9f7122f9a5dda37a', 0, 1, 'nightly', '2025-03-04 05:06:07+00', 2, 2, 1, 2, 'same', 'passed', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (3, 2, '19c2ddecd6bf23a1', 0, 1, 'nightly', '2025-03-05 05:06:07+00', 1, 1, 1, 2, 'same', 'passed', 'ok', 100, 100, 1, 0.5, 1.5, 3, 0.5, 0.5, 80, 80, NULL);
INSERT INTO public.comparisons VALUES (4, 2, '9f7122f9a5dda37a', 0, 1, 'nightly', '2025-03-05 05:06:07+00', 2, 2, 1, 2, 'same', 'passed', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (5, 3, '19c2ddecd6bf23a1', 0, 1, 'nightly', '2025-03-06 05:06:07+00', 1, 1, 1, 2, 'same', 'passed', 'ok', 100, 50, 1, 0.5, 1.5, 3, 0.5, 0.5, 80, 80, NULL);
INSERT INTO public.comparisons VALUES (6, 3, '6aca18d019b2b21e', 0, 1, 'nightly', '2025-03-06 05:06:07+00', 3, 3, 1, 2, 'error', 'error', 'regressed', 100, NULL, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (7, 3, '13841fe2231d8843', 0, 1, 'nightly', '2025-03-06 05:06:07+00', 4, 4, 1, 2, 'same', 'known', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (8, 3, 'b68c3bbb50f44563', 0, 1, 'nightly', '2025-03-06 05:06:07+00', 5, 5, 1, 2, 'same', 'known', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (9, 4, '19c2ddecd6bf23a1', 0, 1, 'nightly', '2025-03-07 05:06:07+00', 1, 1, 1, 2, 'same', 'passed', 'ok', 100, 50, 1, 0.5, 1.5, 3, 0.5, 0.5, 80, 80, NULL);
INSERT INTO public.comparisons VALUES (10, 4, '6aca18d019b2b21e', 0, 1, 'nightly', '2025-03-07 05:06:07+00', 3, 3, 1, 2, 'error', 'error', 'regressed', 100, NULL, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (11, 4, '13841fe2231d8843', 0, 1, 'nightly', '2025-03-07 05:06:07+00', 4, 4, 1, 2, 'same', 'known', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.comparisons VALUES (12, 4, 'b68c3bbb50f44563', 0, 1, 'nightly', '2025-03-07 05:06:07+00', 5, 5, 1, 2, 'same', 'known', 'ok', 100, 100, 1, 0.5, 1.5, 3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.details VALUES (1, '{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (2, '{"id":"net-gone/fused","case":"net-gone","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (3, '{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (4, '{"id":"net-gone/fused","case":"net-gone","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (5, '{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":50.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (6, '{"id":"net-broken/fused","case":"net-broken","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":"failed while compiling: no","log":null},"rate_old":100.0,"rate_new":null,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"error","accuracy":"error","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (7, '{"id":"net-excused/fused","case":"net-excused","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"Reported upstream.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (8, '{"id":"net-wrong/fused","case":"net-wrong","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"The old side is out alike.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (9, '{"id":"net/fused","case":"net","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":0.5,"peak_memory_mb":80.0,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":50.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"passed","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":"fusewatch compare ''my net.onnx'' --old git:aaa --new git:bbb --variant fused --threads 2","between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (10, '{"id":"net-broken/fused","case":"net-broken","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":"failed while compiling: no","log":null},"rate_old":100.0,"rate_new":null,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"error","accuracy":"error","outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (11, '{"id":"net-excused/fused","case":"net-excused","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"Reported upstream.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.details VALUES (12, '{"id":"net-wrong/fused","case":"net-wrong","batch":1,"precision":"fp32","shapes":{"x":[1,3,32,32]},"old":{"build":"y1","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"new":{"build":"current","runtime":null,"commit":null,"variant":"fused","model_id":null,"variant_id":null,"p50_ms":null,"p95_ms":null,"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},"failure":null,"log":null},"rate_old":100.0,"rate_new":100.0,"diff_pct":1.0,"low_pct":0.5,"high_pct":1.5,"threshold_pct":3.0,"speed":"same","accuracy":"known","outputs":[],"message":"The old side is out alike.","ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,"between":"builds","workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,"shard":1,"machine":null}');
INSERT INTO public.fusewatch_version VALUES ('0001');
INSERT INTO public.runs VALUES (1, 'night-0', 'nightly', '2025-03-04 05:06:07+00', 'synthetic -k net', 'c0', NULL, true, '{"schema":1,"run":"night-0","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-04T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c0","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO public.runs VALUES (2, 'night-1', 'nightly', '2025-03-05 05:06:07+00', 'synthetic -k net', 'c1', NULL, true, '{"schema":1,"run":"night-1","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-05T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c1","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO public.runs VALUES (3, 'night-2', 'nightly', '2025-03-06 05:06:07+00', 'synthetic -k net', 'c2', NULL, true, '{"schema":1,"run":"night-2","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-06T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c2","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO public.runs VALUES (4, 'night-3', 'nightly', '2025-03-07 05:06:07+00', 'synthetic -k net', 'c3', NULL, true, '{"schema":1,"run":"night-3","complete":true,"paired":true,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":1,"kind":"nightly","state":"finished","started_at":"2025-03-07T05:06:07Z","finished_at":null,"zoo":"synthetic -k net","commit":"c3","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}],"notes":[]}');
INSERT INTO public.series VALUES (1, '6f2625fd08a1290b', 'net', 1, 'fp32', '{"x": [1, 3, 32, 32]}', NULL, 'fused', NULL, 1, 'e4b1c611dc72eb21', 'X', NULL);
INSERT INTO public.series VALUES (2, 'cc431ccc19484107', 'net-gone', 1, 'fp32', '{"x": [1, 3, 32, 32]}', NULL, 'fused', NULL, 1, 'e4b1c611dc72eb21', 'X', NULL);
INSERT INTO public.series VALUES (3, '21f4f901b747b33a', 'net-broken', 1, 'fp32', '{"x": [1, 3, 32, 32]}', NULL, 'fused', NULL, 1, 'e4b1c611dc72eb21', 'X', NULL);
INSERT INTO public.series VALUES (4, 'ff91c315cef6b2fe', 'net-excused', 1, 'fp32', '{"x": [1, 3, 32, 32]}', NULL, 'fused', NULL, 1, 'e4b1c611dc72eb21', 'X', NULL);
INSERT INTO public.series VALUES (5, 'b0786655664b96a2', 'net-wrong', 1, 'fp32', '{"x": [1, 3, 32, 32]}', NULL, 'fused', NULL, 1, 'e4b1c611dc72eb21', 'X', NULL);
INSERT INTO public.shards VALUES (1, 1, 'finished', NULL, '2026-12-30 00:34:32.917645+00', NULL, NULL, NULL, NULL, '{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO public.shards VALUES (2, 1, 'finished', NULL, '2026-12-30 00:34:32.917645+00', NULL, NULL, NULL, NULL, '{"index":1,"state":"finished","planned_rows":2,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO public.shards VALUES (3, 1, 'finished', NULL, '2026-12-30 00:34:32.917645+00', NULL, NULL, NULL, NULL, '{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
INSERT INTO public.shards VALUES (4, 1, 'finished', NULL, '2026-12-30 00:34:32.917645+00', NULL, NULL, NULL, NULL, '{"index":1,"state":"finished","planned_rows":4,"machine":{"cpu":"X","instruction_sets":[],"device":null,"cores":null,"memory_mb":null,"system":null,"host":null}}');
SELECT pg_catalog.setval('public.alerts_id_seq', 3, true);
SELECT pg_catalog.setval('public.builds_id_seq', 2, true);
SELECT pg_catalog.setval('public.comparisons_id_seq', 12, true);
SELECT pg_catalog.setval('public.runs_id_seq', 4, true);
SELECT pg_catalog.setval('public.series_id_seq', 5, true);
ALTER TABLE ONLY public.fusewatch_version
    ADD CONSTRAINT fusewatch_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.alert_progress
    ADD CONSTRAINT pk_alert_progress PRIMARY KEY (revision);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT pk_alerts PRIMARY KEY (id);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT pk_builds PRIMARY KEY (id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT pk_comparisons PRIMARY KEY (id);
ALTER TABLE ONLY public.details
    ADD CONSTRAINT pk_details PRIMARY KEY (comparison_id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT pk_runs PRIMARY KEY (id);
ALTER TABLE ONLY public.series
    ADD CONSTRAINT pk_series PRIMARY KEY (id);
ALTER TABLE ONLY public.shards
    ADD CONSTRAINT pk_shards PRIMARY KEY (run_id, shard);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT uq_alerts_fingerprint UNIQUE (fingerprint);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT uq_builds_fingerprint UNIQUE (fingerprint);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT uq_comparisons_run_id_fingerprint UNIQUE (run_id, fingerprint);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT uq_runs_run UNIQUE (run);
ALTER TABLE ONLY public.series
    ADD CONSTRAINT uq_series_fingerprint UNIQUE (fingerprint);
CREATE INDEX ix_alerts_group ON public.alerts USING btree ("group");
CREATE INDEX ix_alerts_series_id ON public.alerts USING btree (series_id);
CREATE INDEX ix_alerts_state_dated_at ON public.alerts USING btree (state, dated_at);
CREATE INDEX ix_comparisons_run_id_verdict ON public.comparisons USING btree (run_id, verdict);
CREATE INDEX ix_comparisons_series_new_id_dated_at ON public.comparisons USING btree (series_new_id, dated_at);
CREATE INDEX ix_comparisons_series_old_id_dated_at ON public.comparisons USING btree (series_old_id, dated_at);
CREATE INDEX ix_runs_commit ON public.runs USING hash (commit);
CREATE INDEX ix_runs_dated_at ON public.runs USING btree (dated_at);
CREATE INDEX ix_runs_kind_dated_at ON public.runs USING btree (kind, dated_at);
CREATE INDEX ix_runs_pull_request ON public.runs USING btree (pull_request);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT fk_alerts_series_id FOREIGN KEY (series_id) REFERENCES public.series(id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT fk_comparisons_build_new_id FOREIGN KEY (build_new_id) REFERENCES public.builds(id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT fk_comparisons_build_old_id FOREIGN KEY (build_old_id) REFERENCES public.builds(id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT fk_comparisons_run_id FOREIGN KEY (run_id) REFERENCES public.runs(id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT fk_comparisons_series_new_id FOREIGN KEY (series_new_id) REFERENCES public.series(id);
ALTER TABLE ONLY public.comparisons
    ADD CONSTRAINT fk_comparisons_series_old_id FOREIGN KEY (series_old_id) REFERENCES public.series(id);
ALTER TABLE ONLY public.details
    ADD CONSTRAINT fk_details_comparison_id FOREIGN KEY (comparison_id) REFERENCES public.comparisons(id);
ALTER TABLE ONLY public.shards
    ADD CONSTRAINT fk_shards_run_id FOREIGN KEY (run_id) REFERENCES public.runs(id);
