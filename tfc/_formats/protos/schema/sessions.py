"""The settings and traces of sessions."""

SESSIONS = {
    "ConfigProto": {
        "device_count": (1, "map string int32"),
        "intra_op_parallelism_threads": (2, "int32"),
        "inter_op_parallelism_threads": (5, "int32"),
        "gpu_options": (6, "GPUOptions"),
        "allow_soft_placement": (7, "bool"),
        "use_per_session_threads": (9, "bool"),
        "graph_options": (10, "GraphOptions"),
        "operation_timeout_in_ms": (11, "int64"),
        "session_inter_op_thread_pool": (12, "repeated ThreadPoolOptionProto"),
        "experimental": (16, "ExperimentalConfig"),
    },
    "ExperimentalConfig": {"executor_type": (3, "string")},
    "GPUOptions": {
        "per_process_gpu_memory_fraction": (1, "double"),
        "allow_growth": (4, "bool"),
        "visible_device_list": (5, "string"),
    },
    "GraphOptions": {
        "optimizer_options": (3, "OptimizerOptions"),
        "place_pruned_graph": (6, "bool"),
        "rewrite_options": (10, "RewriterConfig"),
    },
    "RewriterConfig": {"remapping": (14, "int32"), "disable_meta_optimizer": (19, "bool")},
    "OptimizerOptions": {
        "opt_level": (3, "int32"),
        "global_jit_level": (5, "int32"),
        "cpu_global_jit": (7, "bool"),
    },
    "ThreadPoolOptionProto": {"num_threads": (1, "int32")},
    "RunOptions": {"trace_level": (1, "int32"), "timeout_in_ms": (2, "int64")},
    "RunMetadata": {"step_stats": (1, "StepStats")},
    "StepStats": {"dev_stats": (1, "repeated DeviceStepStats")},
    "DeviceStepStats": {"device": (1, "string"), "node_stats": (2, "repeated NodeExecStats")},
    "NodeExecStats": {
        "node_name": (1, "string"),
        "timeline_label": (8, "string"),
        "thread_id": (10, "uint32"),
        "all_start_nanos": (13, "int64"),
        "all_end_rel_nanos": (16, "int64"),
    },
}
