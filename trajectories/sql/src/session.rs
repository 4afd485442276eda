//! Configures DataFusion: no file formats or URL tables, SQL's defaults, and bounded memory.

use std::sync::Arc;

use datafusion::{
    error::Result,
    execution::{
        SessionState, SessionStateBuilder, SessionStateDefaults, memory_pool::FairSpillPool,
        runtime_env::RuntimeEnvBuilder,
    },
    prelude::SessionConfig,
};

use crate::functions::register_functions;

const MIN_DEFAULT_MEMORY_BYTES: usize = 1_000_000_000;
const DEFAULT_MEMORY_BYTES_PER_PARTITION: usize = 250_000_000;

/// Bounds the buffers of one merge of spill files, which the partitions take from the same pool.
const MAX_MERGED_SPILL_FILES: usize = 4;

const SETTINGS: [(&str, &str); 6] = [
    ("datafusion.sql_parser.default_null_ordering", "nulls_last"),
    ("datafusion.sql_parser.map_string_types_to_utf8view", "false"),
    ("datafusion.sql_parser.enable_subquery_sort_elimination", "false"),
    ("datafusion.execution.time_zone", "UTC"),
    // Small enough that a batch of long texts stays small.
    ("datafusion.execution.batch_size", "2048"),
    // It would shuffle the rows of a scan.
    ("datafusion.optimizer.enable_round_robin_repartition", "false"),
];

/// Returns a session without tables that runs `partition_count` tasks in parallel. Sorts and
/// aggregates spill to temporary files at `memory_limit_bytes`, and joins fail there.
pub fn create_state(
    partition_count: usize,
    memory_limit_bytes: Option<usize>,
) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_target_partitions(partition_count);
    for (key, value) in SETTINGS {
        config.options_mut().set(key, value)?;
    }
    let default_limit =
        MIN_DEFAULT_MEMORY_BYTES.max(partition_count * DEFAULT_MEMORY_BYTES_PER_PARTITION);
    let pool = FairSpillPool::new(memory_limit_bytes.unwrap_or(default_limit));
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool))
        .with_max_spill_merge_fan_in(MAX_MERGED_SPILL_FILES)
        .build_arc()?;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .build();
    register_functions(&mut state)?;
    Ok(state)
}
