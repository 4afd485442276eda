//! Words each error as one line and a hint.

use anyhow::{Error, anyhow};
use datafusion::{common::SchemaError, error::DataFusionError, execution::SessionState};
use factory_input::suggest;

use crate::{session::create_state, syntax::list_macro_names};

const DEFAULT_HINT: &str =
    "`describe TABLE` lists a table's columns, and docs/store.md describes the dialect";
const MAX_MESSAGE_CHARACTERS: usize = 300;

/// Returns `error` as its first line and its hint, or else a default hint.
pub fn explain_error(error: Error) -> Error {
    let text = match error.downcast_ref::<DataFusionError>() {
        Some(engine_error) => describe_engine_error(engine_error.find_root()),
        None => format!("{error:#}"),
    };
    let (message, hint) = text.split_once("\nhint: ").unwrap_or((&text, DEFAULT_HINT));
    let [message, hint] = [message, hint].map(|part| part.lines().next().unwrap_or_default());
    anyhow!("{message:.MAX_MESSAGE_CHARACTERS$}\nhint: {hint}")
}

fn describe_engine_error(error: &DataFusionError) -> String {
    match error {
        DataFusionError::Collection(errors) if !errors.is_empty() => {
            describe_engine_error(errors[0].find_root())
        }
        DataFusionError::SchemaError(error, _) => describe_schema_error(error),
        DataFusionError::ResourcesExhausted(_) => {
            "the query needs more memory or temporary disk space than it may use\n\
             hint: select fewer columns, filter before joining, or raise --memory-limit"
                .to_owned()
        }
        DataFusionError::NotImplemented(message) if message.contains("<subquery>") => {
            "this kind of correlated subquery is not supported\nhint: write it as a join or a window function".to_owned()
        }
        DataFusionError::NotImplemented(message) if message.contains("OuterReferenceColumn") => {
            "a reference to an outer column is not supported here\nhint: use a join, or call unnest() in the select list".to_owned()
        }
        DataFusionError::NotImplemented(message) => {
            format!("the query is not supported: {message}")
        }
        DataFusionError::Plan(message)
            if let Some(rest) = message.strip_prefix("Invalid function '") =>
        {
            describe_unknown_function(rest.split('\'').next().unwrap_or_default())
        }
        DataFusionError::Plan(message)
            if message.contains("must appear in the GROUP BY")
                || message.contains("must be in GROUP BY") =>
        {
            let column =
                message.split('"').nth(1).map_or("a column".to_owned(), |name| format!("`{name}`"));
            format!(
                "{column} is neither grouped nor aggregated\nhint: add it to GROUP BY, or use any_value()"
            )
        }
        other => format!("the query failed: {}", other.message()),
    }
}

fn describe_schema_error(error: &SchemaError) -> String {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let names = valid_fields.iter().map(|column| column.name.as_str());
            let hint = match valid_fields.iter().find(|column| column.name == field.name) {
                Some(column) => format!("did you mean `{}`?", column.flat_name()),
                None => suggest(&field.name, names),
            };
            format!("there is no column `{}`\nhint: {hint}", field.flat_name())
        }
        SchemaError::AmbiguousReference { field } => format!(
            "the column `{}` is ambiguous\nhint: qualify it with its table, or give it another alias",
            field.name
        ),
        SchemaError::DuplicateQualifiedField { name, .. }
        | SchemaError::DuplicateUnqualifiedField { name } => {
            format!(
                "two columns are named `{name}`\nhint: give the columns or their tables distinct aliases"
            )
        }
    }
}

fn describe_unknown_function(name: &str) -> String {
    let list_names = |state: SessionState| -> Vec<String> {
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        names.chain(state.window_functions().keys()).cloned().collect()
    };
    let mut names = create_state(1, None).map(list_names).unwrap_or_default();
    names.extend(list_macro_names().map(str::to_owned));
    names.sort();
    let hint = match factory_input::nearest(name, names.iter().map(String::as_str)) {
        Some(nearest) if nearest == name => {
            return format!(
                "`{name}` cannot be used here\nhint: a window function needs OVER, and a scalar function takes none"
            );
        }
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "docs/store.md lists the functions".to_owned(),
    };
    format!("there is no function `{name}`\nhint: {hint}")
}
