//! Which upstreams an endpoint has, and what is an error in the config.

use serde_json::json;

use super::{Pair, tools};
use crate::harness::{Era, Gateway, Upstream};

#[tokio::test]
async fn an_endpoint_has_the_upstreams_that_it_names_and_those_of_the_endpoints_that_it_names() {
    let pair = Pair::start("endpoints:\n  one: { upstreams: b }\n  both: { upstreams: [a, one, b] }").await;
    assert_eq!(tools(&pair.client_at("one", Era::Modern).await).await[0], "b__create_note");
    assert_eq!(tools(&pair.client_at("both", Era::Modern).await).await.len(), 8);
}

#[tokio::test]
async fn with_one_upstream_plain_mcp_is_that_upstream() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "endpoints: { all: {} }").await;
    assert_eq!(gateway.client(Era::Modern).call("read_note", json!({})).await.outcome(), "ok");
}

#[tokio::test]
async fn a_collision_a_cycle_or_an_unknown_upstream_is_an_error_with_its_line() {
    let upstreams = "upstreams:\n  crm:\n    url: http://127.0.0.1:1/mcp\n";
    for (yaml, line, says) in [
        ("endpoints:\n  x: {}\n  crm: {}", 6, "an upstream has the same name"),
        (
            "endpoints:\n  x:\n    upstreams:\n      - crm\n      - crn",
            8,
            "no upstream named `crn`; did you mean `crm`?",
        ),
        ("endpoints:\n  x: { upstreams: [y] }\n  y: { upstreams: [crm, x] }", 6, "x -> y -> x"),
        ("endpoints:\n  x: { upstreams: [] }", 5, "is empty"),
        ("endpoints:\n  'a b': {}", 5, "part of a URL"),
        ("    tools:\n      a: { name: c }\n      b: { name: c }", 5, "`b` is shown under the same name"),
        ("    tools:\n      b: { description: B. }\n      a: { name: b }", 6, "`b` is shown under the same name"),
        ("    tools:\n      a: { name: 'a b' }", 5, "model APIs take only"),
        ("    tools:\n      a: { name: tidegate_call }", 5, "Tidegate's own tools"),
    ] {
        let output = Gateway::prepare(&format!("{upstreams}{yaml}\n")).cli(&["check", "--offline"]).await;
        assert_ne!(output.code, Some(0), "{yaml}");
        assert!(
            output.stderr.contains(&format!("tidegate.yaml:{line}: ")) && output.stderr.contains(says),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn check_warns_of_an_override_that_changes_nothing_or_shadows_a_tool() {
    let upstream = Upstream::start().await;
    let yaml =
        "    tools:\n      read_not: { description: x }\n      read_note: { name: read_big, arguments: { id: x } }";
    let said = Gateway::prepare(&Gateway::config_for(&upstream, yaml)).ok(&["check"]).await;
    for warning in ["does not list; the nearest is read_note", "id, which read_note does not take", "the name read_big"]
    {
        assert!(said.contains(warning), "{said}");
    }
}
