//! The gateway's benchmarks and its fault run: `cargo bench --bench gateway -- [SCENARIO...]`.
//! docs/performance.md gives the method.

mod bridge;
mod faults;
mod pressure;
mod relay;
mod rig;
mod scale;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use rig::fixture::{Fixture, listen};

/// No scenario sends load for longer than this.
const TIME_LIMIT: Duration = Duration::from_secs(600);

struct Scenario {
    group: &'static str,
    name: &'static str,
    about: &'static str,
    run: LocalBoxFuture<'static, Result<()>>,
}

fn scenarios() -> Vec<Scenario> {
    let relays = [("headline", relay::HEADLINE), ("wide", relay::WIDE)]
        .into_iter()
        .flat_map(|(group, all)| all.iter().map(move |it| (group, it.name, it.about, it.run().boxed_local())));
    let others = [
        ("wide", "huge", "10 MB and 100 MB results", pressure::huge_results().boxed_local()),
        ("wide", "release", "from an approval to the held call's result", pressure::release().boxed_local()),
        ("wide", "held", "5,000 held calls", pressure::held_calls().boxed_local()),
        ("wide", "streams", "10,000 idle streams, if `ulimit -n` allows", pressure::idle_streams().boxed_local()),
        ("wide", "flood", "one key's calls while another floods", pressure::flood().boxed_local()),
        ("wide", "bridge", "stdio to HTTP, beside mcp-proxy", bridge::run().boxed_local()),
        (
            "",
            "scale",
            "every command and console page, on a usual state and at ten times its size",
            scale::run().boxed_local(),
        ),
        ("scale", "pages", "each console page with two million records", scale::long_log::run().boxed_local()),
        ("", "faults", "mixed load through every fault five times, then the books", faults::run(5).boxed_local()),
        ("", "faults-once", "the same, with each fault once", faults::run(1).boxed_local()),
    ];
    relays.chain(others).map(|(group, name, about, run)| Scenario { group, name, about, run }).collect()
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let mut names: Vec<&str> = arguments.iter().map(String::as_str).collect();
    block_on(prepare())?;
    match names[..] {
        ["fixture", place, ref more @ ..] => return serve_fixture(place, more).map(|()| ExitCode::SUCCESS),
        [] => names.push("headline"),
        _ => {}
    }

    let all = scenarios();
    if let Some(unknown) = names.iter().find(|&&name| !all.iter().any(|it| [it.name, it.group].contains(&name))) {
        eprintln!("`{unknown}` is not a group or a scenario. There are:");
        all.iter().for_each(|it| eprintln!("  {:10}{:14}{}", it.group, it.name, it.about));
        return Ok(ExitCode::from(2));
    }
    let mut status = ExitCode::SUCCESS;
    for scenario in all.into_iter().filter(|it| names.contains(&it.name) || names.contains(&it.group)) {
        println!("{}: {}", scenario.name, scenario.about);
        if let Err(error) = block_on(async { tokio::time::timeout(TIME_LIMIT, scenario.run).await? }) {
            println!("  FAILED: {error:#}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Runs on a runtime of its own, whose end closes every socket and kills every process that `work` left behind.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// A fixture that the gateway starts would otherwise share its core, and its file size limit in the fault run.
async fn prepare() -> Result<()> {
    rig::pin_load().await?;
    rig::limit_file_size(std::process::id(), None).await
}

/// The command line that runs this program as the fixture: on `stdio` or an address, then maybe a ledger's path,
/// and then maybe its only era.
fn fixture_command(arguments: &[&str]) -> Result<Vec<String>> {
    let program = std::env::current_exe()?;
    let start = [program.to_str().context("this program's path is not UTF-8")?, "fixture"];
    Ok(start.iter().chain(arguments).map(|&word| word.to_owned()).collect())
}

fn serve_fixture(place: &str, more: &[&str]) -> Result<()> {
    let fixture = Fixture::new(0, more.first().map(Path::new))?;
    let fixture = match more.get(1) {
        Some(&"legacy") => fixture.only(rig::Era::Legacy),
        Some(&"modern") => fixture.only(rig::Era::Modern),
        _ => fixture,
    };
    match place {
        "stdio" => fixture.serve_stdio(),
        address => block_on(async { fixture.serve_http(listen(address.parse()?)?).await }),
    }
}
