//! Carries what a run's reported usage implies for its estimates over to a resume.

use anyhow::Result;
use factory_models::Model;
use factory_records::Trial;
use factory_store::{Store, Table};

/// Sets the minimum estimate of each of `models` to its mean reported usage per reply in `run`.
pub(crate) async fn restore_calibration(store: &Store, run: &str, models: &[&Model]) -> Result<()> {
    let tries: Vec<Trial> = store
        .read(|snapshot| {
            let manifest = snapshot.run(run)?;
            let mut tries = snapshot.rows(manifest, Table::Trials)?;
            tries.extend(snapshot.rows(manifest, Table::Tries)?);
            Ok(tries)
        })
        .await?;
    for model in models {
        let is_of_model = |trial: &&Trial| {
            trial.provider.as_ref() == Some(&model.provider.name)
                && trial.model.as_ref() == Some(&model.name)
                && trial.reasoning_effort == model.dialect.effort
        };
        let mut reply_count = 0;
        let mut input_tokens = 0;
        let mut output_tokens = 0;
        for trial in tries.iter().filter(is_of_model) {
            // Failed requests may be among the unmetered ones, so this count errs low.
            let metered_replies = trial.replies.saturating_sub(trial.unmetered_requests);
            if let Some(input) = trial.all_input_tokens().filter(|input| *input > 0) {
                reply_count += u64::from(metered_replies.max(1));
                input_tokens += input;
                output_tokens += trial.output_tokens.unwrap_or(0);
            }
        }
        if reply_count > 0 {
            model.set_min_estimate(
                input_tokens.div_ceil(reply_count),
                output_tokens.div_ceil(reply_count),
            );
        }
    }
    Ok(())
}
