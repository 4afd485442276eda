//! The list of models, and the matrix of their checks.

use factory_evals::{Checkup, Mark};
use factory_models::{Availability, Model};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    figures::{self, SIMULATED, tokens},
};

/// `checkups` are oldest first.
pub fn models(listed: &[(Model, Availability)], checkups: &[Checkup]) -> Document {
    let checked = |model: &Model| {
        checkups
            .iter()
            .rfind(|one| one.provider == model.provider.name && one.model == model.name)
            .map(score)
    };
    let row = |(model, availability): &(Model, Availability)| {
        let size =
            |count: Option<u64>| count.map_or("-".to_owned(), |count| tokens(Some(count as f64)));
        let abilities = [
            (model.settings.reasoning, "reasoning"),
            (model.settings.images, "images"),
            (Some(model.provider.simulated), "simulated"),
        ];
        vec![
            model.id(),
            model.family.clone(),
            model.dialect.protocol.to_string(),
            size(model.settings.context_window),
            size(model.settings.max_output_tokens),
            model
                .pricing
                .rates()
                .map_or("unknown".to_owned(), |(input, output)| format!("{input:.2}/{output:.2}")),
            abilities
                .iter()
                .filter(|(has, _)| *has == Some(true))
                .map(|(_, name)| *name)
                .collect::<Vec<_>>()
                .join(", "),
            checked(model).unwrap_or("-".to_owned()),
            if *availability == Availability::Unknown {
                "-".to_owned()
            } else {
                availability.to_string().replace('_', " ")
            },
        ]
    };
    let headers = [
        "Model",
        "Family",
        "Protocol",
        "Context",
        "Output",
        "$/M in/out",
        "Abilities",
        "Checks",
        "Provider says",
    ];
    let mut blocks = vec![Block::table(&headers, listed.iter().map(row))];
    let new: Vec<String> = listed
        .iter()
        .filter(|(_, availability)| *availability == Availability::New)
        .map(|(model, _)| model.id())
        .collect();
    blocks.extend(new.first().map(|first| {
        Block::Text(format!(
            "New to the catalog: {}. Try one with `factory models check {first}`.",
            new.len()
        ))
    }));
    let data = listed.iter().map(|(model, availability)| {
        let rates = model.pricing.rates();
        json!({
            "provider": model.provider.name,
            "model": model.name,
            "family": model.family,
            "protocol": model.dialect.protocol,
            "context_window": model.settings.context_window,
            "max_output_tokens": model.settings.max_output_tokens,
            "input_usd_per_million": rates.map(|rates| rates.0),
            "output_usd_per_million": rates.map(|rates| rates.1),
            "reasoning": model.settings.reasoning,
            "efforts": model.settings.efforts,
            "images": model.settings.images,
            "simulated": model.provider.simulated,
            "checks": checked(model),
            "availability": availability.to_string(),
        })
    });
    Document::new(blocks, data.collect::<Value>())
}

pub fn checkups(checkups: &[Checkup]) -> Document {
    let headers = ["Check".to_owned()].into_iter().chain(checkups.iter().map(name)).collect();
    let across = |label: &str, cell: &dyn Fn(&Checkup) -> String| {
        [label.to_owned()].into_iter().chain(checkups.iter().map(cell)).collect()
    };
    let checks = checkups.iter().take(1).flat_map(|first| first.results.iter().enumerate());
    let mut rows: Vec<Vec<String>> = checks
        .map(|(at, result)| across(&result.check, &|one| one.results[at].mark.to_string()))
        .collect();
    rows.push(across("passed", &score));
    rows.push(across("cost", &|one| {
        let cost_usd = one.results.iter().map(|result| result.cost_usd).sum();
        figures::format_spend(cost_usd, false, one.get_estimated_usd())
    }));
    let mut blocks = vec![Block::Table { headers, rows }];
    blocks.extend(checkups.iter().flat_map(shortcomings));
    blocks.extend(
        checkups.iter().any(|one| one.simulated).then(|| Block::Text(SIMULATED.to_owned())),
    );
    let data = checkups.iter().flat_map(|one| {
        one.results.iter().map(|result| {
            json!({
                "provider": one.provider,
                "model": one.model,
                "reasoning_effort": one.reasoning_effort,
                "simulated": one.simulated,
                "check": result.check,
                "mark": result.mark,
                "detail": result.detail,
                "cost_usd": result.cost_usd,
                "estimated_cost_usd": result.estimated_cost_usd,
            })
        })
    });
    Document::new(blocks, data.collect::<Value>())
}

fn shortcomings(checkup: &Checkup) -> Vec<Block> {
    let details = checkup
        .results
        .iter()
        .filter_map(|result| Some(format!("{}: {}\n", result.check, result.detail.as_ref()?)));
    let details: String = details.collect();
    if details.is_empty() {
        return Vec::new();
    }
    let suggestion = checkup.suggestion();
    let mut profile: Vec<String> =
        suggestion.advice.iter().map(|(check, advice)| format!("# {check}: {advice}")).collect();
    let sections = [
        ("harness.toml", format!("model.{}", json!(checkup.model)), suggestion.harness),
        (
            "factory.toml",
            format!("models.{}", json!(format!("{}/{}", checkup.provider, checkup.model))),
            suggestion.model,
        ),
    ];
    for (file, table, lines) in sections.iter().filter(|(_, _, lines)| !lines.is_empty()) {
        profile.push(format!("\n# In {file}\n[{table}]\n{}", lines.join("\n")));
    }
    let mut blocks = vec![Block::Heading(name(checkup)), Block::Verbatim(details)];
    if !profile.is_empty() {
        blocks.extend([
            Block::Heading("Suggested profile".to_owned()),
            Block::Verbatim(profile.join("\n").trim().to_owned()),
        ]);
    }
    blocks
}

fn name(checkup: &Checkup) -> String {
    figures::model(
        Some(&checkup.provider),
        Some(&checkup.model),
        checkup.reasoning_effort.as_deref(),
    )
}

fn score(checkup: &Checkup) -> String {
    format!(
        "{}/{}",
        checkup.count(&[Mark::Pass]),
        checkup.results.len() - checkup.count(&[Mark::Skipped])
    )
}
