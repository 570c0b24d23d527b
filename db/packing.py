"""Compresses the JSON of runs and rows, most of which is keys and defaults that all of them share."""

import zlib

# zlib starts from this sample of documents, and records its checksum. It is part of the stored format, so it
# must never change. A key that it lacks only compresses less well.
_SAMPLE = (
    b'{"schema":1,"run":"","complete":true,"paired":true,"machine":{"cpu":"","instruction_sets":["avx",'
    b'"avx2","fma"],"device":null,"cores":2,"memory_mb":1,"system":"Linux x86_64","host":""},"threads":1,'
    b'"kind":"nightly","state":"finished","started_at":"2026-01-01T00:00:00Z",'
    b'"finished_at":"2026-01-01T00:00:00Z","zoo":null,"filter":null,"commit":null,"commit_title":null,'
    b'"commit_url":null,"pull_request":null,"yardstick":{"build":"git:","runtime":"onnxruntime 1.",'
    b'"commit":""},"rebuild":null,"confirms":null,"compile_time_threshold_pct":25.0,'
    b'"peak_memory_threshold_pct":10.0,"plan_id":null,"shard_count":1,"shards":[{"index":1,'
    b'"state":"finished","planned_rows":1,"machine":{"cpu":"","instruction_sets":["avx","avx2","fma"],'
    b'"device":null,"cores":2,"memory_mb":1,"system":"Linux x86_64","host":""}}],"notes":[]}{"schema":1,'
    b'"run":"import-20","complete":true,"paired":false,"machine":{"cpu":null,"instruction_sets":[],'
    b'"device":null,"cores":null,"memory_mb":null,"system":null,"host":null},"threads":null,"kind":"import",'
    b'"state":"finished","started_at":"2026-01-01T00:00:00Z","finished_at":null,"zoo":null,"filter":null,'
    b'"commit":"","commit_title":null,"commit_url":null,"pull_request":null,"yardstick":null,"rebuild":null,'
    b'"confirms":null,"compile_time_threshold_pct":25.0,"peak_memory_threshold_pct":10.0,"plan_id":null,'
    b'"shard_count":1,"shards":[],"notes":["Imported history: it has rates,'
    b' and no old side to compare them with."]}{"id":"","case":"","batch":1,"precision":"fp32",'
    b'"shapes":{"input":[1]},"old":{"build":"git:","runtime":"onnxruntime 1.","commit":"","variant":"fused",'
    b'"model_id":"sha256:","variant_id":null,"free_dims":[],"pinned_dims":[],"model_digest":"","p50_ms":0.0,'
    b'"p95_ms":0.0,"compile_s":0.0,"peak_memory_mb":0.0,"samples_ms":[0.0],"round_rates":[1.0],'
    b'"graph_id":"","op_times_ms":{},"failure":null,"failed_step":null,"log":null},"rate_old":1.0,'
    b'"rate_new":1.0,"diff_pct":0.0,"low_pct":0.0,"high_pct":0.0,"threshold_pct":3.0,"speed":"same",'
    b'"accuracy":"passed","outputs":[{"name":"logits","passed":true,"fault":null,"detail":null,'
    b'"check":"the timed inputs","unstable":false,"max_abs_error":0.0,"element_error":0.0,"rtol":0.001,'
    b'"atol":0.001,"rms_error":0.0,"rms_limit":0.001,"relative_error":0.0,"relative_limit":0.0005}],'
    b'"message":null,"ops_old":{"Add":1,"Concat":1,"Conv":1,"Gather":1,"MatMul":1,"Mul":1,"Reshape":1,'
    b'"Softmax":1,"Transpose":1},"ops_new":null,"reasons":[],"culprits":[],'
    b'"reproduce":"fusewatch compare --old git: --new git: --variant unfused","between":"builds",'
    b'"workaround":null,"accepted":false,"rounds":3,"outputs_old":[],"costs":[],"notes":[],"position":0,'
    b'"shard":1,"machine":null,"phase":null,"checks":["the timed inputs","other values","large values",'
    b'"small values","a later call","several threads","a call after the timing"],"loss":null,"doubt":null,'
    b'"unmeasured":null,"arguments":[],"excused":false,"yardstick_profile":false,'
    b'"metrics":{"rate":{"old":1.0,"new":1.0,"unit":"samples/s","diff_pct":0.0,"low_pct":0.0,"high_pct":0.0,'
    b'"threshold_pct":3.0,"verdict":"same"},"compile_time":{"old":0.0,"new":0.0,"unit":"s","diff_pct":null,'
    b'"low_pct":null,"high_pct":null,"threshold_pct":null,"verdict":"unsure"},"peak_memory":{"old":0.0,'
    b'"new":0.0,"unit":"MB","diff_pct":null,"low_pct":null,"high_pct":null,"threshold_pct":null,'
    b'"verdict":"unsure"}}}{"id":"","case":"","batch":null,"precision":null,"shapes":{},'
    b'"old":{"build":"none","runtime":null,"commit":null,"variant":"fused","model_id":null,'
    b'"variant_id":null,"free_dims":[],"pinned_dims":[],"model_digest":null,"p50_ms":null,"p95_ms":null,'
    b'"compile_s":null,"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,'
    b'"op_times_ms":{},"failure":null,"failed_step":null,"log":null},"new":{"build":"imported",'
    b'"runtime":null,"commit":"","variant":"fused","model_id":null,"variant_id":null,"free_dims":[],'
    b'"pinned_dims":[],"model_digest":null,"p50_ms":null,"p95_ms":null,"compile_s":null,'
    b'"peak_memory_mb":null,"samples_ms":[],"round_rates":[],"graph_id":null,"op_times_ms":{},'
    b'"failure":null,"failed_step":null,"log":null},"rate_old":null,"rate_new":1.0,"diff_pct":null,'
    b'"low_pct":null,"high_pct":null,"threshold_pct":3.0,"speed":"skipped","accuracy":"skipped",'
    b'"outputs":[],"message":null,"ops_old":null,"ops_new":null,"reasons":[],"culprits":[],"reproduce":null,'
    b'"between":"builds","workaround":null,"accepted":false,"rounds":0,"outputs_old":[],"costs":[],'
    b'"notes":[],"position":0,"shard":1,"machine":null,"phase":null,"checks":[],"loss":null,"doubt":null,'
    b'"unmeasured":null,"arguments":[],"excused":false,"yardstick_profile":false}'
)
# A small window and table are quick to set up, which is most of the work for a short text.
_WINDOW_BITS, _MEMORY_LEVEL = 13, 5


def pack(document: str) -> bytes:
    packer = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=_SAMPLE)
    return packer.compress(document.encode()) + packer.flush()


def unpack(packed: bytes) -> str:
    """Raises zlib.error if it is damaged."""
    return zlib.decompressobj(_WINDOW_BITS, _SAMPLE).decompress(packed).decode()
