//! `init`: a lab's settings, a harness to edit, and a nightly workflow.

use std::path::Path;

use anyhow::{Result, ensure};
use factory_agent::{External, Harness, Kind};
use factory_models::Protocol;

use super::{describe::schema_of, judge::write};
use crate::{cli::SettingsFile, lab::SETTINGS_FILE, progress::tell, simulated};

const WORKFLOW_FILE: &str = ".github/workflows/factory-nightly.yml";

const OWN_AGENT: &str = r#"#:schema ../../.factory/harness.schema.json
kind = "external"
protocols = ["chat"] # any of anthropic, responses, chat, gemini
# It runs in the task's container, with the instruction on stdin. The providers'
# usual variables, such as OPENAI_BASE_URL and OPENAI_API_KEY, lead to the gateway.
command = '"$FACTORY_AGENT/NAME" --model "$FACTORY_MODEL"'
[install]
path = "../../NAME" # a file or folder, from here; or git = "URL#REF"
# pip = ["."] # installs it into $FACTORY_AGENT/bin, with a Python of its own
# build = 'make && cp NAME "$FACTORY_AGENT"'
"#;

/// Nothing that exists is overwritten.
pub fn init(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    ensure!(
        is_plain && name.starts_with(char::is_alphanumeric),
        "`{name}` cannot name a harness\nhint: use letters, digits, `-`, `_` and `.`"
    );
    let built_in = Harness::built_in(&name.to_lowercase());
    let name = built_in.as_ref().map_or(name, |harness| &harness.name);
    let folder = Harness::lab_folder(name);
    let settings = folder.join(factory_agent::SETTINGS_FILE);
    ensure!(
        !folder.exists(),
        "{} already exists\nhint: name another harness with -a",
        folder.display()
    );
    match &built_in {
        Some(harness) => harness.write(&folder, |_| true)?,
        None => write(&settings, OWN_AGENT.replace("NAME", name).as_bytes())?,
    }
    let protocols = match &built_in {
        Some(harness) if harness.kind()? == Kind::External => {
            External::new(harness, "", "")?.settings.protocols
        }
        Some(_) => vec![Protocol::Anthropic, Protocol::Chat],
        None => vec![Protocol::Chat],
    };
    let models = simulated::one_for_each(&protocols);
    let others = [
        (
            SETTINGS_FILE,
            include_str!("factory.toml")
                .replace("MODELS", &format!("{models:?}"))
                .replace("NAME", name),
        ),
        (".gitignore", "factory-report/\n".to_owned()),
        (WORKFLOW_FILE, include_str!("nightly.yml").to_owned()),
        (".factory/factory.schema.json", format!("{:#}\n", schema_of(SettingsFile::Factory))),
        (".factory/harness.schema.json", format!("{:#}\n", schema_of(SettingsFile::Harness))),
    ];
    for (file, text) in others.iter().filter(|(file, _)| !Path::new(file).exists()) {
        write(file.as_ref(), text.as_bytes())?;
        tell(&format!("Wrote {file}."));
    }
    let first = if built_in.is_some() {
        "Try it"
    } else {
        "Say there how to obtain and start your agent, and keep its prompts in files/ beside it. Then"
    };
    tell(&format!(
        "Wrote {}. {first}: factory run -p starter -a {name} -m PROVIDER/MODEL",
        settings.display()
    ));
    Ok(())
}
