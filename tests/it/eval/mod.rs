//! `tidegate eval`, against a scripted model.

mod model;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use self::model::Model;
use crate::harness::{BINARY, Era, Gateway, Output, Upstream, eventually, text_result};

const KEY: &str = "sk-test-0123456789";
const CASES: &str = r#"
system: Be brief.
cases:
  - ask: Give order 77 its twenty euros back
    expect: { tool: refund_payment, args: { amount: 20 } }
  - ask: What does a refund mean for tax?
    expect: none
  - ask: Show Monday's report
    expect: { tool: get_report }
    error: "day: must be YYYY-MM-DD"
    then: { tool: get_report, when: 'args.day.matches("^[0-9-]{10}$")' }
"#;

fn tools(description: &str) -> Value {
    let properties =
        json!({ "amount": { "type": "number" }, "speed": { "default": "slow" }, "to": { "type": "object" } });
    json!([
        { "name": "refund_payment", "description": description, "inputSchema": { "type": "object", "properties": properties } },
        { "name": "get_report", "inputSchema": { "type": "object", "properties": { "day": { "type": "string" } } } },
    ])
}

/// A folder with `cases` in `tools.eval.yaml`, and the tools in `tools.json`.
fn folder(cases: &str) -> Gateway {
    let mut folder = Gateway::prepare("rules: []");
    folder.env = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"].map(|name| (name.into(), KEY.into())).into();
    fs::write(folder.path("tools.eval.yaml"), cases).unwrap();
    fs::write(folder.path("tools.json"), tools("Does the thing.").to_string()).unwrap();
    folder
}

/// `flags` come last, and default to one run on the saved list with OpenAI's API.
async fn eval(folder: &Gateway, model: &Model, flags: &[&str]) -> Output {
    let mut args = vec!["eval", "tools.eval.yaml", "--model-url", &model.url];
    let lacks = |names: &[&str]| !flags.iter().any(|flag| names.contains(flag));
    args.extend(lacks(&["--runs"]).then_some("--runs=1"));
    args.extend(lacks(&["--model"]).then_some("--model=openai:m"));
    args.extend(lacks(&["--file", "--upstream", "--"]).then_some("--file=tools.json"));
    folder.cli(&[&args, flags].concat()).await
}

fn lines(output: &Output) -> Vec<Value> {
    assert!(!output.stdout.is_empty(), "{output:?}");
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn total(output: &Output) -> Value {
    lines(output).pop().unwrap()
}

fn score(right: u64, of: u64) -> Value {
    json!({ "right": right, "of": of })
}

#[tokio::test]
async fn selection_and_arguments_are_scored_apart_on_both_apis_and_no_tool_runs() {
    let upstream = Upstream::start().await;
    upstream.set_tools(tools("Refund a payment."));
    for (api, header) in [("openai:m", "authorization"), ("anthropic:m", "x-api-key")] {
        let model = Model::start(|request| match (request.ask(), request.answer()) {
            (_, Some("day: must be YYYY-MM-DD")) => request.calls("get_report", json!({ "day": "2027-01-04" })),
            ("Show Monday's report", _) => request.calls("get_report", json!({ "day": "Monday" })),
            _ => request.calls("refund_payment", json!({ "amount": "20" })),
        })
        .await;
        let (folder, flags) = (folder(CASES), ["--model", api, "--upstream", &upstream.url, "--runs", "2"]);
        let output = eval(&folder, &model, &[&flags[..], &["--json"]].concat()).await;
        let total = total(&output);
        assert_eq!(output.code, Some(0), "{output:?}");
        assert_eq!([&total["selection"], &total["arguments"]], [&score(4, 6), &score(2, 4)]);
        assert_eq!([&total["recovery"], &total["passed"]], [&score(2, 2), &score(2, 6)]);
        assert_eq!(total["usage"], json!({ "requests": 8, "cached": 0, "input_tokens": 800, "output_tokens": 56 }));
        assert!(output.stderr.contains("up to 8 requests"), "{output:?}");
        let first = model.seen.lock()[0].clone();
        assert!(first.headers[header].to_str().unwrap().ends_with(KEY) && first.body.to_string().contains("Be brief."));

        let shown = eval(&folder, &model, &flags).await.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(shown.contains("none refund_payment 2") && shown.contains("amount: expected number"), "{shown}");
    }
    assert!(upstream.seen("tools/call").is_empty() && upstream.seen("refund_payment").is_empty());
}

#[tokio::test]
async fn arguments_match_as_a_subset_with_defaults() {
    let model =
        Model::start(|request| request.calls("refund_payment", serde_json::from_str(request.ask()).unwrap())).await;
    let examples = [
        (r#"{"amount":20.0,"speed":"fast"}"#, "args: { amount: 20 }", true),
        (r#"{"amount":9007199254740993}"#, "args: { amount: 9007199254740992 }", false),
        ("{}", "args: { speed: slow }", true),
        ("{}", "args: { amount: 20 }", false),
        (r#"{"to":{"a":[1,2],"b":1}}"#, "args: { to: { a: [1, 2] } }", true),
        (r#"{"to":{"a":[2,1]}}"#, "args: { to: { a: [1, 2] } }", false),
        (r#"{"amount":5}"#, "when: args.amount < 10", true),
        ("{}", "when: args.amount < 10", false),
        ("[]", "args: {}", false),
    ];
    let case = |(sent, wanted, _): &(&str, &str, bool)| {
        format!("  - {{ ask: '{sent}', expect: [none, {{ tool: [get_report, refund_payment], {wanted} }}] }}\n")
    };
    let cases = format!("cases:\n{}", examples.iter().map(case).collect::<String>());
    for (line, example) in lines(&eval(&folder(&cases), &model, &["--json"]).await).iter().zip(examples) {
        assert_eq!(line["runs"][0]["first"]["selection"], true, "{line}");
        assert_eq!(line["runs"][0]["first"]["faults"] == json!([]), example.2, "{line}");
    }
}

#[tokio::test]
async fn each_reaction_to_an_error_is_told_apart() {
    let model = Model::start(|request| match request.ask() {
        "corrected" => request.calls("get_report", json!({ "day": "1" })),
        "repeated" => request.calls("get_report", json!({ "day": "Monday" })),
        "still_wrong" => request.calls("get_report", json!({ "day": "Mon" })),
        "started_over" => request.calls("refund_payment", json!({})),
        _ => request.says("Sorry."),
    })
    .await;
    let reactions = ["corrected", "repeated", "still_wrong", "started_over", "stopped"];
    let rest =
        "call: { tool: get_report, args: { day: Monday } }, error: No, then: { tool: get_report, args: { day: '1' } }";
    let cases = format!("cases:\n{}", reactions.map(|ask| format!("  - {{ ask: {ask}, {rest} }}\n")).concat());
    let output = eval(&folder(&cases), &model, &["--json"]).await;
    for (line, reaction) in lines(&output).iter().zip(reactions) {
        assert_eq!(line["runs"][0]["reaction"], reaction);
    }
    assert_eq!([&total(&output)["recovery"], &total(&output)["selection"]], [&score(1, 5), &score(0, 0)]);
}

#[tokio::test]
async fn the_example_shows_a_model_the_gateways_own_refusals() {
    let folder = folder(include_str!("../../../examples/studio.eval.yaml"));
    for api in ["openai:m", "anthropic:m"] {
        let model = Model::start(|request| request.says("Done.")).await;
        let output = eval(&folder, &model, &["--json", "--model", api, "--", BINARY, "demo", "--stdio"]).await;
        assert_eq!([&total(&output)["selection"], &total(&output)["recovery"]], [&score(2, 9), &score(8, 12)]);
        let answers: String = model.seen.lock().iter().filter_map(|request| request.answer()).collect();
        for text in
            ["needs human approval", "seconds: expected integer", "call tidegate_read_result with this result_id"]
        {
            assert!(answers.contains(text), "{text}: {answers}");
        }
        assert!(model.seen.lock().iter().all(|request| request.offers("tidegate_read_result")));
    }
}

#[tokio::test]
async fn a_bad_case_is_refused_with_its_line_before_any_request() {
    let model = Model::start(|request| request.says("Hello.")).await;
    for (case, line, words) in [
        ("expct: none", 5, "Did you mean `expect`?"),
        ("expect: { tool: get_reprot }", 5, "Did you mean `get_report`?"),
        ("expect: [get_report, launch]", 5, "no tool named `launch`"),
        ("expect: { tool: get_report, when: 'args.day ==' }", 5, ""),
        ("expect: { tool: get_report, args: { dya: x } }", 4, "has no argument `dya`"),
        ("expect: { tool: get_report, args: { day: 3 } }", 4, "fail the schema of get_report"),
        ("name: x", 4, "needs either `expect`"),
        ("expect: none\n    error: x", 4, "no call to answer"),
        ("expect: get_report\n    then: none", 4, "has no answer"),
        ("call: { tool: get_report }\n    refusal: invalid", 4, "would not refuse"),
    ] {
        let cases = format!("cases:\n  - ask: a\n    expect: none\n  - ask: b\n    {case}\n");
        let output = eval(&folder(&cases), &model, &[]).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        assert!(
            output.stderr.contains(&format!("tools.eval.yaml:{line}:")) && output.stderr.contains(words),
            "{output:?}"
        );
    }
    assert_eq!(model.count(), 0);
}

#[tokio::test]
async fn a_failed_request_is_incomplete_and_the_next_eval_resumes() {
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    let model = Model::start(move |request| match (is_broken.load(Ordering::SeqCst), request.ask()) {
        (true, "Show Monday's report") => (StatusCode::BAD_REQUEST, format!("no good: {KEY}")).into_response(),
        (true, "What does a refund mean for tax?") => request.runs_out_of_tokens(),
        _ => request.says(KEY),
    })
    .await;
    let (folder, flags) = (folder(CASES), ["--json", "--runs", "2", "--fail-under", "30%"]);
    let output = eval(&folder, &model, &flags).await;
    assert_eq!((output.code, &total(&output)["incomplete"]), (Some(3), &json!(4)));
    assert_eq!(total(&output)["selection"], score(0, 2));
    let kept = crate::harness::files(&folder.path("state/eval"));
    let kept: String = kept.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    assert!(!kept.is_empty() && !format!("{output:?}{kept}").contains(KEY));

    broken.store(false, Ordering::SeqCst);
    let output = eval(&folder, &model, &[&flags[..], &["--max-tokens", "9000"]].concat()).await;
    assert_eq!((output.code, model.count(), &total(&output)["selection"]), (Some(0), 6 + 4, &score(2, 6)));
    // A finished eval leaves nothing for the next.
    let output = eval(&folder, &model, &["--runs", "2", "--fail-under", "0.34"]).await;
    assert_eq!((output.code, model.count()), (Some(1), 10 + 6));
}

#[tokio::test]
async fn retry_after_is_respected_and_a_rejected_key_stops_the_eval() {
    let first = std::sync::OnceLock::new();
    let model = Model::start(move |request| match first.set(Instant::now()) {
        Ok(()) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response(),
        Err(_) if first.get().unwrap().elapsed() < Duration::from_secs(2) => StatusCode::BAD_REQUEST.into_response(),
        Err(_) => request.says("Hello."),
    })
    .await;
    let output = eval(&folder(CASES), &model, &["--concurrency", "1"]).await;
    assert_eq!((output.code, model.count()), (Some(0), 4), "{output:?}");

    let model = Model::start(|_| StatusCode::UNAUTHORIZED.into_response()).await;
    let output = eval(&folder(CASES), &model, &["--runs", "50", "--concurrency", "2"]).await;
    assert!(output.code == Some(3) && output.stderr.contains("OPENAI_API_KEY") && model.count() <= 2, "{output:?}");
}

#[tokio::test]
async fn a_comparison_says_whether_the_change_helped() {
    let model = Model::start(|request| match request.offers("Gives money back") || request.ask() == "ask 0" {
        true => request.calls("refund_payment", json!({})),
        false => request.says("Hello."),
    })
    .await;
    let cases: String = (0..8).map(|n| format!("  - {{ ask: ask {n}, expect: refund_payment }}\n")).collect();
    let (folder, upstream) = (folder(&format!("cases:\n{cases}")), Upstream::start().await);
    upstream.set_tools(tools("Gives money back."));
    fs::write(folder.path("new.json"), tools("Gives money back.").to_string()).unwrap();
    fs::write(folder.path("new.yaml"), "tools: { refund_payment: { description: Gives money back. } }").unwrap();
    fs::write(folder.path("config.yaml"), Gateway::config_for(&upstream, "")).unwrap();
    for other in ["new.json", "new.yaml", "config.yaml", &upstream.url] {
        let output = eval(&folder, &model, &["--json", "--compare", other]).await;
        let total = total(&output);
        assert_eq!((output.code, &total["comparison"]["verdict"]), (Some(0), &json!("better")), "{output:?}");
        assert_eq!([&total["baseline"]["selection"], &total["selection"]], [&score(1, 8), &score(8, 8)]);
        assert_eq!(total["comparison"]["difference"], 0.875);
        assert_eq!(total["comparison"]["changed"].as_array().unwrap().len(), 7);
        fs::write(folder.path("saved.jsonl"), output.stdout).unwrap();
    }
    let output = eval(&folder, &model, &["--compare", "saved.jsonl"]).await;
    assert!(output.code == Some(1) && output.stdout.contains("Worse: from saved.jsonl to tools.json"), "{output:?}");
    let output = eval(&folder, &model, &["--compare", "saved.jsonl", "--html", "saved.jsonl"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("is an input"), "{output:?}");
    let renamed = fs::read_to_string(folder.path("saved.jsonl")).unwrap().replace("ask ", "question ");
    fs::write(folder.path("renamed.jsonl"), renamed).unwrap();
    let output = eval(&folder, &model, &["--compare", "renamed.jsonl"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("nothing can be compared"), "{output:?}");
    let output = eval(&folder, &model, &["--compare", "tools.json"]).await;
    assert!(output.code == Some(0) && output.stdout.contains("Not enough evidence"), "{output:?}");
    for wrong in ["refund: { name: x }", "refund_payment: { arguments: { amout: Euros. } }"] {
        fs::write(folder.path("new.yaml"), format!("tools: {{ {wrong} }}")).unwrap();
        let output = eval(&folder, &model, &["--compare", "new.yaml"]).await;
        assert!(output.code == Some(1) && output.stderr.contains("new.yaml: `refund"), "{output:?}");
    }
}

#[tokio::test]
async fn merged_and_searched_endpoints_are_compared_with_the_plain_servers() {
    let (billing, notes) = (Upstream::start().await, Upstream::start().await);
    billing.set_tools(tools("Gives money back."));
    let config = format!(
        "upstreams: {{ billing: {{ url: '{}' }}, notes: {{ url: '{}' }} }}\n\
         endpoints: {{ found: {{ upstreams: [billing, notes], search: true }} }}",
        billing.url, notes.url
    );
    let mut gateway = Gateway::with_config(&config).await;
    gateway.env = vec![("GATEWAY_KEY".into(), gateway.key.clone()), ("OPENAI_API_KEY".into(), KEY.into())];
    let model = Model::start(|request| {
        let (merged, arguments) = ("billing__refund_payment", json!({ "amount": 20 }));
        match request.answer() {
            Some(found) if found.contains(merged) => {
                request.calls(request.ask(), json!({ "name": merged, "arguments": arguments }))
            }
            _ if request.offers("tidegate_find_tools") => {
                request.calls("tidegate_find_tools", json!({ "query": "money" }))
            }
            _ => request.calls(if request.offers(merged) { merged } else { "refund_payment" }, arguments),
        }
    })
    .await;
    let case = |ask| format!("  - {{ ask: {ask}, expect: {{ tool: refund_payment, args: {{ amount: 20 }} }} }}\n");
    let cases = format!("cases:\n{}", ["tidegate_call", "tidegate_call_read"].map(case).concat());
    fs::write(gateway.path("tools.eval.yaml"), cases).unwrap();
    // A refund is no read, so one of the two calls through the search endpoint would be refused.
    for (url, right) in [(gateway.url.clone(), 2), (format!("{}/found", gateway.url), 1)] {
        let flags = ["--json", "--compare", &url, "--compare-bearer-env", "GATEWAY_KEY", "--"];
        let total = total(&eval(&gateway, &model, &flags).await);
        assert_eq!([&total["baseline"]["passed"], &total["selection"]], [&score(2, 2); 2], "{total}");
        assert_eq!(total["arguments"], score(right, 2));
    }
    assert!(billing.seen("refund_payment").is_empty());
}

#[tokio::test]
async fn what_a_model_wrote_stays_text_in_every_output() {
    let model = Model::start(|request| request.calls("<script>\"\u{1b}[2J", json!({}))).await;
    let folder = folder(CASES);
    let output = eval(&folder, &model, &["--junit", "out.xml", "--html", "out.html"]).await;
    let [xml, html] = ["out.xml", "out.html"].map(|name| fs::read_to_string(folder.path(name)).unwrap());
    assert!(xml.contains(r#"tests="3" failures="3" errors="0""#) && html.contains("Wrong tools"), "{xml}");
    assert!(!format!("{xml}{html}").contains("<script") && !format!("{xml}{html}{}", output.stdout).contains('\u{1b}'));
}

#[tokio::test]
async fn a_draft_runs_as_it_is_and_a_capture_gives_results() {
    let upstream = Upstream::start().await;
    upstream.set_tools(tools("Refund: a \"payment\". More."));
    upstream.on("get_report", async |seen| match seen.arguments()["day"].as_str() {
        Some("1") => seen.result(text_result("Sales were up.")),
        _ => seen.result(json!({ "isError": true, "content": [{ "type": "text", "text": "No such day" }] })),
    });
    let mut gateway = folder("");
    fs::write(gateway.path("tidegate.yaml"), Gateway::config_for(&upstream, "capture: true")).unwrap();
    gateway.key = gateway.create_key(&["agent"]).await;
    gateway.serve(&[]).await;
    for day in [json!("x"), json!("y"), json!("1")] {
        gateway.client(Era::Modern).call("get_report", json!({ "day": day })).await;
    }
    eventually("the last call is captured", async || {
        // A call's end is written a little after its capture.
        gateway.rows(&["log", "--tool", "get_report", "--outcome", "ok"]).await.first()?;
        gateway.ok(&["log", "export", "-o", "capture.jsonl"]).await;
        fs::read_to_string(gateway.path("capture.jsonl")).unwrap().contains("Sales were up.").then_some(())
    })
    .await;

    let count = AtomicUsize::new(0);
    let model =
        Model::start(move |request| request.says(&format!("It's #{}: yes", count.fetch_add(1, Ordering::SeqCst))))
            .await;
    let init = ["eval", "init", "--capture", "capture.jsonl"];
    let with_model = [&init[..], &["--model", "openai:m", "--model-url", &model.url]].concat();
    for (args, written) in [(&init[..], 0), (&with_model[..], 3)] {
        let draft = gateway.ok(args).await;
        assert_eq!(
            (draft.matches("No such day").count(), draft.matches("written_by").count()),
            (1, written),
            "{draft}"
        );
        fs::write(gateway.path("tools.eval.yaml"), draft).unwrap();
        assert_eq!(total(&eval(&gateway, &model, &["--json"]).await)["passed"], score(2, 4));
    }
    assert_eq!(gateway.cli(&["eval", "init", "-o", "tools.eval.yaml"]).await.code, Some(1));

    let cases = "cases: [{ ask: How were sales?, call: { tool: get_report }, then: none }]";
    fs::write(gateway.path("tools.eval.yaml"), cases).unwrap();
    assert_eq!(eval(&gateway, &model, &["--capture", "capture.jsonl"]).await.code, Some(0));
    assert_eq!(model.seen.lock().last().unwrap().answer(), Some("Sales were up."));
}
