//! Which tools one conversation has, and how they are described to it.

use anyhow::Result;
use factory_models::{Tool, ToolInput};
use minijinja::{Value, context, value::Serde};
use serde_json::{Map, json};

use super::{Invocation, Problem, ToolName};
use crate::{Brief, Profile, settings::Mode};

pub(crate) struct Offer<'a> {
    pub profile: &'a Profile,
    pub brief: &'a Brief,
    pub up_front: Vec<ToolName>,
    /// These never change the request's own list of tools: a definition arrives as the result of `load`.
    pub on_demand: Vec<ToolName>,
    /// Those that the Script's own description explains.
    in_script: Vec<ToolName>,
}

impl<'a> Offer<'a> {
    pub fn new(profile: &'a Profile, brief: &'a Brief) -> Self {
        if brief.only_looks {
            let (up_front, on_demand) =
                (vec![ToolName::Read, ToolName::Search, ToolName::Glob], Vec::new());
            return Self { profile, brief, up_front, on_demand, in_script: Vec::new() };
        }
        let settings = &profile.settings;
        let own =
            brief.subagent.as_ref().and_then(|kind| settings.subagents.get(kind)?.tools.as_ref());
        let (mut up_front, mut on_demand) = own
            .map_or((settings.tools.clone(), settings.on_demand.clone()), |own| {
                (own.clone(), Vec::new())
            });
        if brief.subagent.is_some() || settings.subagents.is_empty() {
            [&mut up_front, &mut on_demand]
                .into_iter()
                .for_each(|all| all.retain(|tool| *tool != ToolName::Subagent));
        }
        let mut in_script = Vec::new();
        if settings.mode == Mode::Script {
            in_script = up_front.extract_if(.., |tool| *tool != ToolName::Subagent).collect();
        }
        if settings.mode != Mode::Direct {
            up_front.push(ToolName::Script);
            // A Script that yields goes on as a job.
            on_demand.extend((!on_demand.contains(&ToolName::Job)).then_some(ToolName::Job));
        }
        on_demand.retain(|tool| !up_front.contains(tool));
        if !on_demand.is_empty() || !brief.servers.is_empty() {
            up_front.extend([ToolName::Load, ToolName::Call]);
        }
        Self { profile, brief, up_front, on_demand, in_script }
    }

    fn all(&self) -> impl Iterator<Item = ToolName> {
        self.up_front.iter().chain(&self.in_script).chain(&self.on_demand).copied()
    }

    pub fn find(&self, name: &str) -> Option<ToolName> {
        name.parse().ok().filter(|tool| self.all().any(|offered| offered == *tool))
    }

    pub fn names(&self) -> Vec<String> {
        self.all().map(|tool| tool.to_string()).collect()
    }

    /// The functions that a Script has.
    pub fn scriptable(&self) -> Vec<String> {
        let is_plain = |tool: &ToolName| {
            !matches!(tool, ToolName::Script | ToolName::Subagent | ToolName::Call)
        };
        self.all().filter(is_plain).map(|tool| tool.to_string()).collect()
    }

    pub fn parse(&self, name: &str, arguments: &str) -> Result<Invocation, Problem> {
        let invocation = self.read(name, arguments)?;
        let is_inside =
            |path: &String| !path.starts_with('/') && path.split('/').all(|part| part != "..");
        let only_looks = match &invocation {
            Invocation::Read { path, .. } => is_inside(path),
            Invocation::Search { path, .. } => path.iter().all(is_inside),
            Invocation::Glob { pattern, path } => path.iter().chain([pattern]).all(is_inside),
            _ => false,
        };
        match only_looks || !self.profile.settings.read_only {
            true => Ok(invocation),
            false => Err(Problem::bad_arguments(
                "you may only read, by paths within the working directory",
            )),
        }
    }

    fn read(&self, name: &str, arguments: &str) -> Result<Invocation, Problem> {
        let server = self
            .brief
            .servers
            .iter()
            .find_map(|server| Some((server, name.strip_prefix(server)?.strip_prefix('.')?)));
        let known = self.find(name).is_some() || server.is_some();
        let arguments = serde_json::from_str::<Map<_, _>>(arguments);
        let arguments = known
            .then_some(arguments)
            .ok_or(Problem::UnknownTool)?
            .map_err(Problem::bad_arguments)?;
        match server {
            Some((server, tool)) => {
                Ok(Invocation::Mcp { server: server.clone(), tool: tool.to_owned(), arguments })
            }
            None if name == "call" => Err(Problem::bad_arguments("missing field `tool`")),
            None => {
                serde_json::from_value(json!({name: arguments})).map_err(Problem::bad_arguments)
            }
        }
    }

    pub fn definition(&self, tool: ToolName) -> Result<Tool> {
        let listed = |tools: &[ToolName]| {
            tools.iter().map(|&tool| self.described(tool)).collect::<Result<Vec<_>>>()
        };
        let others = match tool {
            ToolName::Load => listed(&self.on_demand)?,
            ToolName::Script => listed(&self.in_script)?,
            _ => Vec::new(),
        };
        let values = context! { others => Value::from(Serde(&others)), tools => Value::from(Serde(&self.names())), functions => Value::from(Serde(&self.scriptable())) };
        Ok(Tool {
            name: tool.to_string(),
            description: self.profile.render(&format!("tools/{tool}"), self.brief, values)?,
            input: if tool.is_free_form() {
                ToolInput::FreeForm
            } else {
                ToolInput::Json(self.schema(tool))
            },
        })
    }

    pub(super) fn schema(&self, tool: ToolName) -> serde_json::Value {
        tool.schema(self.find("job").is_some())
    }

    /// As a template gets it.
    pub fn described(&self, tool: ToolName) -> Result<serde_json::Value> {
        let description = self.definition(tool)?.description;
        let summary =
            description.split_inclusive(". ").next().and_then(|start| start.lines().next());
        Ok(
            json!({"name": tool, "summary": summary.map(str::trim), "description": description, "arguments": signature(&self.schema(tool))}),
        )
    }
}

/// A JSON Schema as a TypeScript type, which says the same in a third of the tokens.
pub(crate) fn signature(schema: &serde_json::Value) -> String {
    typed(schema, schema, 0)
}

fn typed(schema: &serde_json::Value, root: &serde_json::Value, depth: usize) -> String {
    const DEEPEST: usize = 5;
    let inner = |schema| typed(schema, root, depth + 1);
    let either = |parts: Vec<String>| parts.join(" | ");
    let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    match (
        schema["anyOf"].as_array().or(schema["oneOf"].as_array()),
        schema["enum"].as_array(),
        schema["properties"].as_object(),
    ) {
        _ if depth > DEEPEST => "any".to_owned(),
        _ if target.is_some() => target.map(inner).unwrap_or_default(),
        (Some(choices), ..) => either(choices.iter().map(inner).collect()),
        (_, Some(values), _) => either(values.iter().map(ToString::to_string).collect()),
        (.., Some(properties)) => {
            let is_required = |name: &str| {
                schema["required"]
                    .as_array()
                    .is_some_and(|names| names.iter().any(|one| one == name))
            };
            let property = |(name, schema): (&String, &serde_json::Value)| {
                let about = schema["description"]
                    .as_str()
                    .map(|about| format!(" /* {about} */"))
                    .unwrap_or_default();
                format!(
                    "{name}{}: {}{about}",
                    if is_required(name) { "" } else { "?" },
                    typed(schema, root, depth + 1)
                )
            };
            format!("{{{}}}", properties.iter().map(property).collect::<Vec<_>>().join(", "))
        }
        _ if schema["type"] == "array" => format!("Array<{}>", inner(&schema["items"])),
        _ => schema["type"].as_str().unwrap_or("any").to_owned(),
    }
}
