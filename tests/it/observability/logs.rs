use serde_json::{Value, json};

use crate::harness::{Era, Gateway, Upstream, eventually};

fn json_lines(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[tokio::test]
async fn the_process_log_can_be_json_lines() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "log: json").await;
    gateway.reload("upstreams: [\n").await;
    let lines = json_lines(&gateway.stderr());
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()), "{lines:?}");
    assert!(lines.iter().any(|line| line["level"] == "ERROR"), "{lines:?}");
    assert_eq!(std::fs::read_to_string(gateway.path("stdout")).unwrap(), "");
}

#[tokio::test]
async fn audit_records_can_go_to_standard_output_masked() {
    let upstream = Upstream::start().await;
    let gateway = Gateway::start(&upstream, "audit: { stdout: true }\ndefault: { irreversible: deny }").await;
    let client = gateway.client(Era::Modern);
    client.call("read_note", json!({ "password": "open-sesame-1234" })).await;
    client.call("delete_note", json!({})).await;
    let printed = eventually("both calls are printed", async || {
        let printed = std::fs::read_to_string(gateway.path("stdout")).unwrap();
        (printed.contains("delete_note") && printed.ends_with('\n')).then_some(printed)
    })
    .await;
    assert!(
        json_lines(&printed).len() >= 2 && printed.contains("read_note") && !printed.contains("sesame"),
        "{printed}"
    );
}
