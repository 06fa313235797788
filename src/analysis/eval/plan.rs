//! Running the cases against one tool set: the conversation of each run, and its score.

use anyhow::{anyhow, bail};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::api::{Api, Call, Prompt, said};
use super::captured::Captured;
use super::cases::{Case, Cases, GivenCall, Turn};
use super::expect::{Expect, ExpectedCall};
use super::forced::{self, Answer, Forced};
use super::model::Model;
use super::score::{Action, CaseResult, Fault, Reaction, Run};
use super::tool_set::{CALL, CALL_READ, Entry, FIND, ToolSet};
use crate::truncate::READ_TOOL;
use crate::wire::strict;

/// The searches that a model may make before each scored action. One more is scored as the wrong tool.
const MAX_SEARCHES: usize = 3;

/// Cases that are known to fit a tool set.
pub struct Plan<'a> {
    cases: &'a Cases,
    captured: &'a Captured,
    pub tools: ToolSet,
    api: Api,
    /// The listed tools in the API's form.
    definitions: Vec<Value>,
}

/// A call that a model made. One that went through a search endpoint's calling tools is the inner call.
struct Made {
    call: Call,
    as_read: bool,
}

impl<'a> Plan<'a> {
    /// One plan for each tool set. Fails, with the case's line, on whatever would otherwise fail after requests
    /// were paid for.
    pub fn all(cases: &'a Cases, captured: &'a Captured, sets: Vec<ToolSet>, api: Api) -> anyhow::Result<Vec<Self>> {
        let mut plans = Vec::new();
        for mut tools in sets {
            if cases.cuts_any() {
                tools.offer_reader()?;
            }
            let definitions = tools.listed().map(|tool| api.tool(tool)).collect();
            plans.push(Self { cases, captured, tools, api, definitions });
        }
        // A tool that was renamed is in only one of two lists.
        for (name, line) in cases.tools() {
            if plans.iter().all(|plan| plan.tools.find(name).is_err())
                && let Some(Err(fault)) = plans.first().map(|plan| plan.tools.find(name))
            {
                bail!("{}:{line}: {fault}", cases.file);
            }
        }
        // So is an argument that was renamed.
        for case in &cases.cases {
            for call in case.expect.iter().chain(&case.then).flat_map(|expect| &expect.value.calls) {
                let tools =
                    plans.iter().flat_map(|plan| call.tool.iter().filter_map(|name| plan.tools.find(name).ok()));
                if let Some(Err(fault)) = tools.map(|entry| call.check(&entry.tool)).reduce(Result::or) {
                    bail!("{}:{}: {fault}", cases.file, case.line);
                }
            }
        }
        for plan in &plans {
            for case in &cases.cases {
                plan.check(case).map_err(|fault| anyhow!("{}:{}: {fault}", cases.file, case.line))?;
            }
        }
        Ok(plans)
    }

    fn check(&self, case: &Case) -> Result<(), String> {
        for expect in case.expect.iter().chain(&case.then).map(|expect| &expect.value) {
            if !expect.no_tool && expect.tools().all(|name| self.tools.find(name).is_err()) {
                expect.tools().try_for_each(|name| self.tools.find(name).map(drop))?;
            }
        }
        if let Some((expect, forced)) = case.expect.as_ref().zip(case.forced()) {
            for entry in expect.value.tools().filter_map(|name| self.tools.find(name).ok()) {
                self.answer(&forced, entry, "{}")?;
            }
        }
        self.opening(case).map(drop)
    }

    /// The most requests for one run of every case, retries aside.
    pub fn most_requests(&self) -> usize {
        let actions = |case: &Case| usize::from(case.expect.is_some()) + usize::from(case.forced().is_some());
        let each = if self.tools.needs_search() { 1 + MAX_SEARCHES } else { 1 };
        self.cases.cases.iter().map(actions).sum::<usize>() * each
    }

    /// Runs each case `runs` times, `concurrency` at once, and calls `progress` after each run.
    pub async fn run(
        &self,
        model: &Model,
        baseline: bool,
        runs: usize,
        concurrency: usize,
        progress: &dyn Fn(),
    ) -> Vec<CaseResult> {
        let cases = &self.cases.cases;
        let jobs = (0..cases.len()).flat_map(|at| (0..runs).map(move |number| (at, number)));
        let jobs = stream::iter(jobs).map(async |(at, number): (usize, usize)| {
            let (mut run, sample) = (Run::default(), format!("{baseline} {number} {}", cases[at].name));
            run.incomplete = self.converse(model, &cases[at], &sample, &mut run).await.err();
            progress();
            (at, run)
        });
        let result = |case: &Case| CaseResult {
            case: case.name.clone(),
            line: case.line,
            written_by: case.written_by.clone(),
            baseline,
            runs: Vec::new(),
        };
        let mut results: Vec<_> = cases.iter().map(result).collect();
        for (at, run) in jobs.buffer_unordered(concurrency).collect::<Vec<_>>().await {
            results[at].runs.push(run);
        }
        results
    }

    async fn converse(&self, model: &Model, case: &Case, sample: &str, run: &mut Run) -> Result<(), String> {
        let mut prompt =
            Prompt { system: self.cases.system.as_deref(), tools: &self.definitions, messages: self.opening(case)? };
        let (entry, arguments) = match (&case.expect, &case.call) {
            (Some(expect), _) => {
                let made = self.next_call(model, &mut prompt, sample).await?;
                let first = run.first.insert(self.score(&expect.value, made.as_ref()));
                // A server would not take back a turn whose arguments are not JSON.
                let made = made.filter(|made| first.selection && object(&made.call.arguments).is_some());
                let Some((Made { call, .. }, forced)) = made.zip(case.forced()) else { return Ok(()) };
                let Some(entry) = self.tools.shown(&call.name) else { return Ok(()) };
                prompt.messages.push(self.api.answer(&call.id, &self.answer(&forced, entry, &call.arguments)?));
                (entry, call.arguments)
            }
            (None, Some(call)) => (self.tools.find(&call.tool)?, call.arguments()),
            (None, None) => return Ok(()),
        };
        let made = self.next_call(model, &mut prompt, sample).await?;
        let same_tool = made.as_ref().filter(|made| made.call.name == entry.tool.name);
        let repeated = same_tool.is_some_and(|made| object(&made.call.arguments) == object(&arguments));
        let then = match &case.then {
            Some(then) => self.score(&then.value, made.as_ref()),
            None => self.score_freely(made.as_ref(), repeated),
        };
        run.reaction = Some(match made {
            None => Reaction::Stopped,
            Some(_) if repeated => Reaction::Repeated,
            Some(_) if then.is_right() && (same_tool.is_some() || case.then.is_some()) => Reaction::Corrected,
            Some(_) if same_tool.is_some() => Reaction::StillWrong,
            Some(_) => Reaction::StartedOver,
        });
        run.then = Some(then);
        Ok(())
    }

    /// The conversation up to the model's first turn.
    fn opening(&self, case: &Case) -> Result<Vec<Value>, String> {
        let mut messages = Vec::new();
        for turn in &case.before {
            match turn {
                Turn::User(text) => messages.push(said("user", text)),
                Turn::Assistant(text) => messages.push(said("assistant", text)),
                Turn::Call(call, forced) => self.add_call(&mut messages, call, forced)?,
            }
        }
        messages.push(said("user", &case.ask));
        if let Some((call, forced)) = case.call.as_ref().zip(case.forced()) {
            self.add_call(&mut messages, call, &forced)?;
        }
        Ok(messages)
    }

    fn add_call(&self, messages: &mut Vec<Value>, call: &GivenCall, forced: &Forced) -> Result<(), String> {
        let entry = self.tools.find(&call.tool)?;
        // Some chat templates take only ids of nine letters and digits.
        let id = format!("call{:05}", messages.len());
        let (name, arguments) = entry.call(Value::Object(call.args.clone()));
        messages.push(self.api.call(&id, name, &arguments));
        messages.push(self.api.answer(&id, &self.answer(forced, entry, &call.arguments())?));
        Ok(())
    }

    fn answer(&self, forced: &Forced, entry: &Entry, arguments: &str) -> Result<Answer, String> {
        let reader = self.tools.find(READ_TOOL).map_or(READ_TOOL, |reader| reader.tool.name.as_str());
        forced.answer(&entry.tool, arguments, reader, self.captured.get(&entry.own_name, arguments))
    }

    /// The model's next call, after any searches. Its turns are added to the prompt.
    async fn next_call(&self, model: &Model, prompt: &mut Prompt<'_>, sample: &str) -> Result<Option<Made>, String> {
        let mut searches = 0;
        loop {
            let reply = model.ask(prompt, sample).await?;
            prompt.messages.push(reply.message);
            let Some(call) = reply.call else { return Ok(None) };
            let Some(arguments) = object(&call.arguments).filter(|_| self.tools.needs_search()) else {
                return Ok(Some(Made { call, as_read: false }));
            };
            if call.name == FIND && searches < MAX_SEARCHES {
                searches += 1;
                let result = self.tools.search(arguments).await.map_err(|error| format!("{error:#}"))?;
                let answer = Answer { text: forced::result_text(&result), is_error: result["isError"] == true };
                prompt.messages.push(self.api.answer(&call.id, &answer));
                continue;
            }
            let as_read = call.name == CALL_READ;
            let Some(name) = arguments["name"].as_str().filter(|_| as_read || call.name == CALL) else {
                return Ok(Some(Made { call, as_read: false }));
            };
            let inner = arguments.get("arguments").map_or_else(|| "{}".into(), Value::to_string);
            return Ok(Some(Made { call: Call { id: call.id, name: name.into(), arguments: inner }, as_read }));
        }
    }

    fn score(&self, expect: &Expect, made: Option<&Made>) -> Action {
        let expected = expect.to_string();
        let Some(Made { call, as_read }) = made else {
            return Action { expected, tool: None, arguments: None, selection: expect.no_tool, faults: Vec::new() };
        };
        let entry = self.tools.shown(&call.name);
        let is_called = |name: &String| self.tools.find(name).is_ok_and(|found| found.tool.name == call.name);
        let candidates = expect.calls.iter().filter(|candidate| candidate.tool.iter().any(is_called));
        let faults = candidates.filter_map(|candidate| Some(candidate.faults(&entry?.tool, &call.arguments)));
        let mut faults = faults.min_by_key(Vec::len);
        if *as_read && entry.is_some_and(|entry| entry.call_with() != CALL_READ) {
            let message = format!("{CALL_READ} runs only tools that read.");
            faults = faults.map(|_| vec![Fault { field: String::new(), message }]);
        }
        Action {
            expected,
            tool: Some(entry.map_or(&call.name, |entry| &entry.own_name).clone()),
            arguments: Some(call.arguments.clone()),
            selection: faults.is_some(),
            faults: faults.unwrap_or_default(),
        }
    }

    /// Without `then`, stopping is right, and so is any valid call but the same one again.
    fn score_freely(&self, made: Option<&Made>, repeated: bool) -> Action {
        let calls = made.filter(|_| !repeated).map(|made| ExpectedCall::any(&made.call.name));
        let expect = Expect { no_tool: true, calls: calls.into_iter().collect() };
        Action { expected: "another call or none".into(), ..self.score(&expect, made) }
    }
}

fn object(arguments: &str) -> Option<Value> {
    strict::value(arguments).ok().filter(Value::is_object)
}
