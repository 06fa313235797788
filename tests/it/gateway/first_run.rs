//! What a newcomer meets: `demo`, `init`, config errors and a first `serve`.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

#[tokio::test]
async fn the_demo_shows_two_servers_and_four_kinds_of_call_and_its_advice_works() {
    let folder = Gateway::prepare("");
    let mut command = folder.command(&["demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    let mut demo = command.env("TMPDIR", folder.folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut read_until = async |end: &str| {
        let mut shown = String::new();
        while !shown.contains(end) {
            shown += &(tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect(&shown) + "\n");
        }
        shown
    };
    let shown = read_until("Ctrl-C").await;
    for seen in
        ["billing__get_balance", "| 1200", "| vid_1", "result_id", "/enter?link=", "over the rate limit of 2/min"]
    {
        assert!(shown.contains(seen), "{seen} is not in:\n{shown}");
    }
    let find = |pattern: &str| regex::Regex::new(pattern).unwrap().captures(&shown).unwrap()[1].to_owned();
    let client = Client::new(&find(r"demo (http\S+)"), &find("(tg_[0-9a-f]{48})"), Era::Legacy).initialized().await;
    assert_eq!(client.call("studio__list_videos", json!({})).await.outcome(), "ok");

    let mut approve =
        folder.command(&["-c", &find(r"-c (\S+) approvals"), "approvals", "approve", &find(r"approve (ap_\w+)")]);
    assert!(approve.env("TIDEGATE_STATE", "").output().await.unwrap().status.success());
    read_until("| Published vid_2").await;
}

#[tokio::test]
async fn init_writes_a_config_that_serves_and_overwrites_nothing() {
    let mut gateway = Gateway::prepare("# mine");
    assert_eq!(gateway.cli(&["init"]).await.code, Some(1));
    assert_eq!(std::fs::read_to_string(gateway.path("tidegate.yaml")).unwrap(), "# mine");
    gateway.ok(&["init", "--force"]).await;
    gateway.serve(&[]).await;
    assert!(gateway.stderr().contains("tidegate keys create") && !gateway.stderr().contains("tg_"));
    assert!(gateway.rows(&["keys", "list"]).await.is_empty());
    assert_eq!(gateway.client(Era::Legacy).request("ping", json!({})).await.status, 401);
    assert_eq!(gateway.admin_text("/readyz").await, "ready\n");
}

#[tokio::test]
async fn config_errors_give_the_file_the_line_and_the_fix() {
    let upstream = "upstreams:\n  app:\n    url: http://127.0.0.1:1/mcp\n";
    for (yaml, line, fix) in [
        (format!("{upstream}aprovals: {{}}"), 4, "approvals"),
        (format!("{upstream}    header: {{}}"), 4, "headers"),
        (format!("{upstream}approvals:\n  hold: 40"), 5, "40s"),
        (format!("{upstream}plans:\n  default: {{ rate: 5 }}"), 5, "1200/min"),
        (format!("{upstream}listen: nowhere"), 4, "127.0.0.1:8484"),
        (format!("{upstream}    headers:\n      A: ${{TIDEGATE_TEST_UNSET}}"), 5, "export it"),
        (format!("{upstream}    command: [x]"), 2, "either a `url` or a `command`"),
        (format!("{upstream}listen: 0.0.0.0:0\nauth: none"), 5, "only on loopback"),
        (format!("{upstream}listen: 0.0.0.0:0"), 4, "plain_http"),
        ("upstreams:\n  app:\n    url: localhost:3000".into(), 2, "https://example.com/mcp"),
    ] {
        let output = Gateway::prepare(&yaml).cli(&["serve"]).await;
        assert_eq!(output.code, Some(1), "{yaml}");
        assert!(
            output.stderr.contains(&format!("tidegate.yaml:{line}:")) && output.stderr.contains(fix),
            "{yaml}\n{output:?}"
        );
    }
}

#[tokio::test]
async fn one_upstream_needs_no_config() {
    let upstream = Upstream::start().await;
    let mut gateway = Gateway::prepare("");
    std::fs::remove_file(gateway.path("tidegate.yaml")).unwrap();
    gateway.serve(&["--upstream", &upstream.url, "-H", "X-Team: blue"]).await;
    gateway.key = gateway.create_key(&["agent"]).await;
    assert_eq!(gateway.client(Era::Modern).call("read_note", json!({})).await.outcome(), "ok");
    assert_eq!(upstream.seen("read_note")[0].headers["x-team"], "blue");
}
