//! `tidegate test`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, anyhow, ensure};

use crate::catalog::{self, Tool};
use crate::cli::{Context, listed, output};
use crate::config::{Overrides, Source, include};
use crate::policy::{Policy, TestFile, packs};

const ENDINGS: [&str; 2] = [".test.yaml", ".test.yml"];

#[derive(clap::Args)]
pub struct Args {
    /// Test files, folders of them, or pack:NAME [default: the *.test.yaml beside the config and its includes]
    #[arg(value_name = "TESTS")]
    tests: Vec<PathBuf>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let mut tally = Tally::default();
    for path in files(args.tests, context)? {
        let name = path.display().to_string();
        if let Some(pack) = name.strip_prefix("pack:") {
            let pack = packs::find(pack).map_err(anyhow::Error::msg)?;
            let (policy, _) = include::resolve(include::parse_yaml(pack.policy, &name)?, Path::new(""))?;
            tally.run(&name, &include::parse_yaml(pack.tests, &name)?, &policy, &[], Vec::new())?;
            continue;
        }
        let tests: TestFile = include::read_yaml(&path)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let subject = tests.policy.as_ref().map(|policy| folder.join(policy)).or_else(|| sibling(&path));
        let subject = subject.or_else(|| context.source(Overrides::default()).path);
        ensure!(subject.is_some(), "{name} has no policy to test; name one with `policy:` in it, or with -c");
        let config = Source { path: subject, overrides: Overrides::default() }.load()?;
        let tools = tests.tools_file.as_ref().map(|file| listed::read(&folder.join(file))).transpose()?;
        let upstreams: Vec<_> = config.upstreams.keys().map(String::as_str).collect();
        tally.run(&name, &tests, &config.policy, &upstreams, tools.unwrap_or_default())?;
    }
    output::line(format!("{} passed, {} failed", tally.passed, tally.failed))?;
    Ok(if tally.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Tally {
    fn run(
        &mut self,
        file: &str,
        tests: &TestFile,
        policy: &Policy,
        upstreams: &[&str],
        saved: Vec<Tool>,
    ) -> anyhow::Result<()> {
        ensure!(!tests.cases.is_empty(), "{file} has no cases");
        let mut tools =
            catalog::read_list(&serde_json::to_string(&tests.tools)?).map_err(|fault| anyhow!("{file}: {fault}"))?;
        tools.extend(saved);
        for (at, case) in tests.cases.iter().enumerate() {
            match case.run(policy, upstreams, &tools) {
                Ok(()) => self.passed += 1,
                Err(fault) => {
                    self.failed += 1;
                    output::line(format!("FAILED {file}, case {} ({}): {fault}", at + 1, case.name()))?;
                }
            }
        }
        Ok(())
    }
}

fn files(mut paths: Vec<PathBuf>, context: &Context) -> anyhow::Result<Vec<PathBuf>> {
    if paths.is_empty() {
        paths.extend(context.whole_config()?.files.iter().filter_map(|file| Some(file.parent()?.to_owned())));
    }
    if paths.is_empty() {
        paths.push(".".into());
    }
    let mut files = Vec::new();
    for given in paths {
        if given.is_dir() {
            let entries = given.read_dir().with_context(|| format!("can't read {}", given.display()))?;
            let paths = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
            files.extend(paths.into_iter().filter(|path| stem(path).is_some()));
        } else {
            files.push(given);
        }
    }
    files.sort();
    files.dedup();
    ensure!(!files.is_empty(), "no *.test.yaml file was found; docs/reference/policies.md shows how to write one");
    Ok(files)
}

fn stem(path: &Path) -> Option<&str> {
    ENDINGS.iter().find_map(|ending| path.to_str()?.strip_suffix(ending))
}

/// `payments.yaml` for `payments.test.yaml`.
fn sibling(tests: &Path) -> Option<PathBuf> {
    let stem = stem(tests)?;
    ["yaml", "yml"].into_iter().map(|ending| PathBuf::from(format!("{stem}.{ending}"))).find(|path| path.is_file())
}
