//! The pages of the missions in the repository that the viewer runs in.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use factory_mission::{Folder, Mission, Status};
use factory_query::literal;
use serde_json::{Value, json};

use super::pages::{Links, with_query};
use crate::{
    Block, Document,
    missions::{Standing, cost},
};

const WIDTH: usize = 1200;
const ACROSS: usize = 6;
const COLUMN: usize = WIDTH / ACROSS;
const ROW: usize = 64;
const BOX: [usize; 2] = [176, 32];

pub(super) fn list(links: &Links) -> Result<String> {
    let folders = Folder::root().map(|root| Folder::all(&root)).unwrap_or_default();
    let row = |folder: Folder| {
        let name = folder.name().to_owned();
        let Ok(mission) = Mission::read(folder) else {
            return [&name, "faulty", "", ""].map(str::to_owned).into();
        };
        let (standing, mut spent) = (Standing::of(&mission), cost(&mission.progress.total));
        spent.extend(mission.progress.simulated.then_some(", simulated"));
        vec![
            name,
            standing.state().to_owned(),
            standing.count().map(|count| count.to_string()).join("/"),
            spent,
        ]
    };
    let block = match folders.is_empty() {
        true => Block::Text(
            "This folder has no mission. `factory mission plan GOAL` makes one.".to_owned(),
        ),
        false => Block::table(&["Mission", "State", "Done", "Spend"], folders.into_iter().map(row)),
    };
    links.document("missions", "Missions", &Document::new(vec![block], Value::Null), json!({}))
}

pub(super) fn one(links: &Links, name: &str) -> Result<String> {
    let mission = Mission::read(Folder::find(&Folder::root()?, Some(name))?)?;
    let standing = Standing::of(&mission);
    let values = json!({"graph": graph(&standing), "count": standing.count(), "refreshes": standing.is_running, "simulated": mission.progress.simulated});
    links.document("missions", name, &Document::new(standing.blocks(), Value::Null), values)
}

/// From the top down: each milestone's features, a row below what they depend on, and then its gate.
fn graph(standing: &Standing) -> Value {
    let Mission { plan, folder, .. } = standing.mission;
    let conversations = |role: &str, subject: &str| {
        let task = format!("task={}/{role}/{}", literal(folder.name()), literal(subject));
        with_query("/trials", &[("sel", &task)])
    };
    let (depths, mut rows) = (plan.depths(), HashMap::<&str, BTreeMap<usize, Vec<_>>>::new());
    for feature in plan.features.iter().filter(|one| one.status != Status::Cancelled) {
        let depth = depths.get(&*feature.id).copied().unwrap_or(0);
        rows.entry(&feature.milestone).or_default().entry(depth).or_default().push(feature);
    }
    let (mut places, mut nodes, mut gates, mut y) =
        (HashMap::new(), Vec::new(), Vec::new(), ROW / 4);
    for (milestone, gate) in &standing.milestones {
        for row in rows[milestone].values().flat_map(|features| features.chunks(ACROSS)) {
            for (at, feature) in row.iter().enumerate() {
                let x = (WIDTH - row.len() * COLUMN + COLUMN) / 2 + at * COLUMN;
                places.insert(&feature.id, (x, y));
                let title = format!("{}: {:.300}", feature.id, feature.description);
                nodes.push(json!({"x": x, "y": y, "text": format!("{:.22}", feature.id), "title": title, "status": standing.status(feature), "href": conversations("worker", &feature.id)}));
            }
            y += ROW;
        }
        gates.push(json!({"y": y - ROW / 8, "text": format!("{milestone:.80}: gate {gate}"), "status": gate, "href": conversations("*er", milestone)}));
        y += ROW * 3 / 4;
    }
    let edge = |(from, to, _): (&str, &str, _)| {
        let [&(x1, y1), &(x2, y2)] = [places.get(&from.to_owned())?, places.get(&to.to_owned())?];
        Some(format!(
            "M{x1} {}C{x1} {} {x2} {} {x2} {y2}",
            y1 + BOX[1],
            y1 + BOX[1] + ROW / 3,
            y2.saturating_sub(ROW / 3)
        ))
    };
    let edges: Vec<String> = plan.graph().all_edges().filter_map(edge).collect();
    json!({"width": WIDTH, "height": y, "box": BOX, "nodes": nodes, "gates": gates, "edges": edges.concat()})
}
