//! One result in four formats. Text from tasks and models stays text in each.

use std::io::Write;

use anyhow::Result;
use comfy_table::{
    CellAlignment, ColumnConstraint, ContentArrangement, LineStyle, Table, Width, presets::NOTHING,
};
use factory_query::Rows;
use serde::Serialize;
use serde_json::Value;
use strum::{Display, EnumString, VariantNames};

use crate::{forest::Forest, rows::write_rows};

const PROSE_WIDTH: u16 = 40;

#[derive(Clone, Copy, Debug, Default, Display, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Markdown,
    /// For `report` alone, which writes a site.
    Html,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Heading(String),
    Text(String),
    /// Shown as it is, line by line.
    Verbatim(String),
    Forest(Forest),
    Table {
        headers: Vec<String>,
        rows: Vec<Vec<String>>,
    },
}

impl Block {
    /// Those that apply, a line each.
    pub(crate) fn notes<T: AsRef<str>>(notes: impl IntoIterator<Item = (bool, T)>) -> Self {
        let notes = notes.into_iter().filter(|(applies, _)| *applies);
        Self::Text(notes.map(|(_, note)| note.as_ref().to_owned()).collect::<Vec<_>>().join("\n"))
    }

    pub fn table(headers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self::Table {
            headers: headers.iter().map(|header| header.to_string()).collect(),
            rows: rows.into_iter().collect(),
        }
    }
}

/// `blocks` are for people. `data` is for programs: an array of row objects, or one object.
pub struct Document {
    pub blocks: Vec<Block>,
    pub data: Value,
    /// Where the CSV is not simply `data`, or must have a header with no rows.
    pub csv: Option<Rows>,
}

impl Document {
    pub fn new(blocks: Vec<Block>, data: impl Into<Value>) -> Self {
        Self { blocks, data: data.into(), csv: None }
    }

    /// One after another. Their data are an array, unless there is just one.
    pub fn joined(mut documents: Vec<Self>) -> Self {
        if documents.len() == 1 {
            return documents.remove(0);
        }
        let csv = documents
            .iter_mut()
            .filter_map(|one| one.csv.take())
            .reduce(|all, more| Rows { values: [all.values, more.values].concat(), ..all });
        let (blocks, data): (Vec<_>, Vec<_>) =
            documents.into_iter().map(|one| (one.blocks, one.data)).unzip();
        Self { blocks: blocks.into_iter().flatten().collect(), data: data.into(), csv }
    }

    /// Plain rows, laid out only for the format that will be written.
    pub fn of_rows(rows: Rows, format: Format) -> Self {
        match format {
            Format::Json => Self::new(Vec::new(), rows.into_objects().collect::<Value>()),
            Format::Csv => Self { blocks: Vec::new(), data: Value::Null, csv: Some(rows) },
            Format::Table | Format::Markdown | Format::Html => {
                let cells = rows.values.iter().map(|row| row.iter().map(plain).collect()).collect();
                Self::new(vec![Block::Table { headers: rows.columns, rows: cells }], Value::Null)
            }
        }
    }

    pub fn write(&self, format: Format, out: &mut impl Write) -> Result<()> {
        let render = match format {
            Format::Json => return Ok(writeln!(out, "{:#}", self.data)?),
            Format::Csv => {
                let data_rows = rows_of(&self.data);
                let rows = self.csv.as_ref().unwrap_or(&data_rows);
                return write_rows(&rows.columns, rows.values.iter().cloned().map(Ok), format, out);
            }
            Format::Table => for_terminal,
            Format::Markdown | Format::Html => as_markdown,
        };
        let is_blank = |block: &Block| matches!(block, Block::Text(text) if text.is_empty());
        let blocks: Vec<&Block> = self.blocks.iter().filter(|block| !is_blank(block)).collect();
        for (at, block) in blocks.iter().enumerate() {
            let follows_heading =
                at > 0 && format == Format::Table && matches!(blocks[at - 1], Block::Heading(_));
            writeln!(
                out,
                "{}{}",
                if at == 0 || follows_heading { "" } else { "\n" },
                render(block)
            )?;
        }
        Ok(())
    }
}

/// Spells out what a terminal would act on: escapes, carriage returns, changes of direction.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                safe.extend(character.escape_unicode())
            }
            _ if character.is_control() => safe.extend(character.escape_debug()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Returns `value` as a cell's text: a string without quotes, and nothing for null.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(crate) fn is_numeric(rows: &[Vec<String>], column: usize) -> bool {
    rows.iter().all(|row| {
        let cell = ["unknown", " of ", " to ", " points"]
            .iter()
            .fold(row[column].clone(), |cell, word| cell.replace(word, ""));
        !cell.contains(|letter: char| letter.is_alphabetic() && !"skM".contains(letter))
    })
}

/// Returns `cell` as printable text whose width does not depend on tab stops.
pub(crate) fn escape_table_cell(cell: &str) -> String {
    printable(cell).replace('\t', " ")
}

fn for_terminal(block: &Block) -> String {
    match block {
        Block::Heading(text) | Block::Text(text) => printable(text),
        Block::Forest(forest) => for_terminal(&Block::Verbatim(forest.text())),
        Block::Verbatim(text) => printable(text)
            .lines()
            .map(|line| format!("    {line}").trim_end().to_owned())
            .collect::<Vec<_>>()
            .join("\n"),
        Block::Table { headers, rows } => {
            let cells = |row: &Vec<String>| {
                row.iter().map(|cell| escape_table_cell(cell)).collect::<Vec<_>>()
            };
            let mut table = Table::new();
            table.load_style(NOTHING.header_separator(LineStyle::none().fill('─')));
            table
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_header(cells(headers))
                .add_rows(rows.iter().map(cells));
            let widths = table.column_max_content_widths();
            for (at, column) in table.column_iter_mut().enumerate() {
                // Only prose is wrapped: half a name or number would mislead.
                column.set_constraint(match widths[at] {
                    ..=PROSE_WIDTH => ColumnConstraint::ContentWidth,
                    _ => ColumnConstraint::LowerBoundary(Width::Fixed(PROSE_WIDTH)),
                });
                column.set_padding((0, 2));
                if is_numeric(rows, at) {
                    column.set_cell_alignment(CellAlignment::Right);
                }
            }
            table.trim_fmt()
        }
    }
}

fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        match character {
            '\n' => escaped.push(' '),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '~' | '$' | '@' => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Returns one line of a Markdown table.
pub(crate) fn render_markdown_row(cells: &[String]) -> String {
    let escaped: Vec<String> = cells.iter().map(|cell| escape_markdown(cell)).collect();
    format!("| {} |", escaped.join(" | "))
}

/// Returns the first two lines of a Markdown table. Columns that are numeric in `rows` align right.
pub(crate) fn render_markdown_header(headers: &[String], rows: &[Vec<String>]) -> String {
    let get_rule = |column| if is_numeric(rows, column) { "--:" } else { "---" }.to_owned();
    let rules: Vec<String> = (0..headers.len()).map(get_rule).collect();
    format!("{}\n{}", render_markdown_row(headers), render_markdown_row(&rules))
}

fn as_markdown(block: &Block) -> String {
    match block {
        Block::Heading(text) => format!("## {}", escape_markdown(text)),
        Block::Text(text) => escape_markdown(text),
        Block::Forest(forest) => as_markdown(&Block::Verbatim(forest.text())),
        Block::Verbatim(text) => {
            let longest_run =
                text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest_run.max(2) + 1);
            format!("{fence}\n{}\n{fence}", printable(text).trim_end())
        }
        Block::Table { headers, rows } => [render_markdown_header(headers, rows)]
            .into_iter()
            .chain(rows.iter().map(|row| render_markdown_row(row)))
            .collect::<Vec<_>>()
            .join("\n"),
    }
}

pub(crate) fn rows_of(data: &Value) -> Rows {
    let objects = data.as_array().map_or(std::slice::from_ref(data), Vec::as_slice);
    let first = objects.first().and_then(Value::as_object);
    let columns: Vec<String> =
        first.into_iter().flat_map(|object| object.keys().cloned()).collect();
    let values = objects
        .iter()
        .map(|object| columns.iter().map(|column| object[column].clone()).collect())
        .collect();
    Rows { columns, values }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn written(text: &str, format: Format) -> String {
        let rows = Rows {
            columns: vec!["task".to_owned(), "n".to_owned()],
            values: vec![vec![json!(text), json!(-1)]],
        };
        let mut out = Vec::new();
        Document::of_rows(rows, format).write(format, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(written("=SUM(A1)", Format::Csv), "task,n\n'=SUM(A1),-1\n");
        assert!(
            written("a|<b>\n[c](d)", Format::Markdown)
                .ends_with("| a\\|\\<b\\> \\[c\\](d) | -1 |\n")
        );
        assert!(written("\u{1b}[2Jgone\r", Format::Table).contains(r"\u{1b}[2Jgone\r"));
        assert_eq!(as_markdown(&Block::Verbatim("```\nx".to_owned())), "````\n```\nx\n````");
    }
}
