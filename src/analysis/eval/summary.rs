//! An eval's outcome, in the forms that people and programs read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context as _, ensure};
use askama::Template;
use serde::Serialize;

use super::cases::Cases;
use super::compare::{Comparison, MIN_CHANGED, Verdict};
use super::expect::NONE;
use super::model::Usage;
use super::score::{CaseResult, Run, Totals};
use crate::analysis::report::{self, counted, number};
use crate::text;
use crate::wire::json;

/// The version of the JSON form.
const VERSION: u32 = 1;

/// Its JSON form is the last line of `eval --json`.
#[derive(Serialize)]
pub struct Summary {
    version: u32,
    model: String,
    tools: String,
    #[serde(flatten)]
    pub totals: Totals,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Baseline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
    #[serde(skip)]
    cases: Vec<CaseResult>,
}

#[derive(Serialize)]
struct Baseline {
    tools: String,
    #[serde(flatten)]
    totals: Totals,
    #[serde(skip)]
    cases: Vec<CaseResult>,
}

/// A table of the summary, for the terminal and for the page.
pub struct Table {
    pub title: &'static str,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

#[derive(Template)]
#[template(path = "eval.html")]
struct Page<'a> {
    summary: &'a Summary,
}

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit<'a> {
    file: &'a str,
    tests: Vec<Test>,
}

struct Test {
    name: String,
    /// `failure` or `error`, and its message.
    problem: Option<(&'static str, String)>,
}

impl Summary {
    pub fn new(model: String, tools: String, cases: Vec<CaseResult>, usage: Usage) -> Self {
        let totals = Totals::of(&cases);
        Self { version: VERSION, model, tools, totals, usage, baseline: None, comparison: None, cases }
    }

    pub fn compare_with(&mut self, tools: String, cases: Vec<CaseResult>) {
        self.comparison = Some(Comparison::of(&cases, &self.cases));
        self.baseline = Some(Baseline { tools, totals: Totals::of(&cases), cases });
    }

    /// The cases in a file that `eval --json` wrote, as a baseline. Its own baseline and incomplete runs are left out.
    pub fn read_saved(path: &Path, present: &Cases) -> anyhow::Result<Vec<CaseResult>> {
        let name = path.display();
        let (file, mut cases) = (File::open(path).with_context(|| format!("can't read {name}"))?, Vec::new());
        for (number, line) in (1..).zip(BufReader::new(file).lines()) {
            let line = line.with_context(|| format!("can't read {name}"))?;
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.is_empty() || json::at(line, &["selection"]).is_some() {
                continue;
            }
            let mut case: CaseResult = serde_json::from_str(line)
                .with_context(|| format!("{name}:{number}: this is not a line of `tidegate eval --json`"))?;
            if !case.baseline {
                case.runs.retain(|run| run.incomplete.is_none());
                cases.push(CaseResult { baseline: true, ..case });
            }
        }
        ensure!(!cases.is_empty(), "{name} has no cases; save a run with `tidegate eval --json`");
        let pairs = |saved: &CaseResult| !saved.runs.is_empty() && present.cases.iter().any(|it| it.name == saved.case);
        ensure!(
            cases.iter().any(pairs),
            "{name} has no complete run of any case in {}, so nothing can be compared",
            present.file
        );
        Ok(cases)
    }

    /// The baseline's cases, and then the others.
    pub fn all_cases(&self) -> impl Iterator<Item = &CaseResult> {
        self.baseline.iter().flat_map(|baseline| &baseline.cases).chain(&self.cases)
    }

    /// Why a run is incomplete, if one is.
    pub fn incomplete(&self) -> Option<&str> {
        self.all_cases().flat_map(|case| &case.runs).find_map(|run| run.incomplete.as_deref())
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.comparison.as_ref().map(|comparison| comparison.verdict)
    }

    pub fn heading(&self) -> String {
        let Usage { requests, cached, input_tokens, output_tokens } = self.usage;
        let mut heading = format!(
            "{} on {} with {}: {}, {} tokens in, {} out.",
            counted(self.cases.len() as u64, "case"),
            self.tools,
            self.model,
            counted(requests, "request"),
            number(input_tokens),
            number(output_tokens)
        );
        if cached > 0 {
            heading += &format!(" {} came from an interrupted eval.", counted(cached, "answer"));
        }
        if let drafted @ 1.. = self.cases.iter().filter(|case| case.written_by.is_some()).count() {
            heading += &format!(" A model wrote {}.", counted(drafted as u64, "case"));
        }
        heading
    }

    /// The comparison's verdict in a few sentences.
    pub fn conclusion(&self) -> Option<String> {
        let (comparison, baseline) = self.comparison.as_ref().zip(self.baseline.as_ref())?;
        let [difference, low, high] =
            [comparison.difference, comparison.interval[0], comparison.interval[1]].map(|share| 100.0 * share);
        let mut words = format!(
            "{}: from {} to {}, the pass rate changed by {difference:+.1} points (95% interval {low:+.1} to {high:+.1}), \
             over {}.",
            comparison.verdict.words(),
            baseline.tools,
            self.tools,
            counted(comparison.paired as u64, "case"),
        );
        if let unpaired @ 1.. = self.cases.len() - comparison.paired {
            words += &format!(" Left out: {} without a complete run on both sides.", counted(unpaired as u64, "case"));
        }
        if let changed @ ..MIN_CHANGED = comparison.changed.len() {
            words += &format!(" A verdict needs {MIN_CHANGED} cases that changed, and {changed} did.");
        }
        Some(words)
    }

    /// The tables that have rows.
    pub fn tables(&self) -> Vec<Table> {
        let runs = || self.cases.iter().flat_map(|case| &case.runs);
        let actions = || runs().flat_map(Run::actions);
        let mistaken = runs().filter_map(|run| run.first.as_ref()).filter(|action| !action.selection);
        let mistaken = mistaken.map(|action| vec![action.expected.clone(), action.tool.clone().unwrap_or(NONE.into())]);
        let fields = actions().flat_map(|action| {
            action.faults.iter().map(|fault| vec![action.tool.clone().unwrap_or_default(), fault.message.clone()])
        });
        let reactions = runs().filter_map(|run| Some(vec![run.reaction?.words().to_owned()]));
        let incomplete =
            self.all_cases().flat_map(|case| &case.runs).filter_map(|run| Some(vec![run.incomplete.clone()?]));
        let failed = self.cases.iter().filter_map(|case| {
            Some(vec![case.line.to_string(), case.case.clone(), case.passed().to_string(), commonest_problem(case)?])
        });
        let changed = self.comparison.iter().flat_map(|comparison| &comparison.changed);
        let changed =
            changed.map(|change| vec![change.case.clone(), change.before.to_string(), change.after.to_string()]);
        let mut tables = vec![
            self.scores(),
            Table { title: "Cases that changed", header: &["Case", "Before", "After"], rows: changed.collect() },
            Table { title: "Wrong tools", header: &["Expected", "Called", "Runs"], rows: tally(mistaken) },
            Table { title: "Wrong arguments", header: &["Tool", "Fault", "Runs"], rows: tally(fields) },
            Table { title: "After a forced answer", header: &["The model", "Runs"], rows: tally(reactions) },
            Table {
                title: "Cases that failed",
                header: &["Line", "Case", "Passed", "Most often"],
                rows: failed.collect(),
            },
            Table {
                title: "Incomplete runs, which are not scored",
                header: &["Cause", "Runs"],
                rows: tally(incomplete),
            },
        ];
        tables.retain(|table| !table.rows.is_empty());
        tables
    }

    fn scores(&self) -> Table {
        let sides: Vec<_> = self.baseline.iter().map(|baseline| &baseline.totals).chain([&self.totals]).collect();
        let row = |(at, name): (usize, &str)| {
            let scores =
                sides.iter().map(|side| [side.selection, side.arguments, side.recovery, side.passed][at].to_string());
            [name.to_owned()].into_iter().chain(scores).collect()
        };
        Table {
            title: "Scores",
            header: if self.baseline.is_some() { &["Score", "Before", "After"] } else { &["Score", "Right"] },
            rows: ["selection", "arguments", "recovery", "passed"].into_iter().enumerate().map(row).collect(),
        }
    }

    pub fn html_page(&self) -> askama::Result<String> {
        report::page("Tidegate eval", Page { summary: self }.render()?)
    }

    /// One test for each case, and one for the comparison. `file` names the suite.
    pub fn junit(&self, file: &str) -> askama::Result<String> {
        let test = |case: &CaseResult| {
            let failure =
                commonest_problem(case).map(|problem| ("failure", format!("passed {}: {problem}", case.passed())));
            let error =
                case.runs.iter().find_map(|run| Some(("error", format!("incomplete: {}", run.incomplete.as_ref()?))));
            Test { name: case.case.clone(), problem: failure.or(error) }
        };
        let mut tests: Vec<_> = self.cases.iter().map(test).collect();
        tests.extend(self.conclusion().map(|words| Test {
            name: "comparison".into(),
            problem: (self.verdict() == Some(Verdict::Worse)).then_some(("failure", words)),
        }));
        Junit { file, tests }.render()
    }
}

impl Junit<'_> {
    fn count(&self, kind: &str) -> usize {
        self.tests.iter().filter(|test| test.problem.as_ref().is_some_and(|problem| problem.0 == kind)).count()
    }
}

fn commonest_problem(case: &CaseResult) -> Option<String> {
    tally(case.runs.iter().filter_map(|run| Some(vec![run.problem()?]))).into_iter().flatten().next()
}

/// Each distinct row with its count as a last cell, the commonest first.
fn tally(rows: impl Iterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for row in rows {
        *counts.entry(row).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().map(|(row, count)| [row, vec![number(count)]].concat()).collect()
}

/// Text without the characters that XML forbids or that a reader can't see.
fn shown(text: &str) -> String {
    text::visible(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
