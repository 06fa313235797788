//! Errors that are found after parsing still name the right line.

use crate::harness::Gateway;

#[tokio::test]
async fn a_fault_is_placed_in_flow_style_and_among_keys_of_the_same_name() {
    for (yaml, line) in [
        ("pin: true\nupstreams: { app: { url: nowhere } }", 2),
        ("admin: 8485\nupstreams:\n  admin: { url: nowhere }", 3),
        ("upstreams:\n  store: { url: 'http://127.0.0.1:1/mcp' }\nstore: nowhere", 3),
    ] {
        let output = Gateway::prepare(yaml).cli(&["serve"]).await;
        assert!(output.stderr.contains(&format!("tidegate.yaml:{line}:")), "{yaml}\n{output:?}");
    }
}
