//! stdio upstreams: who shares a child, who sees what it says, and that it ends.

use serde_json::{Value, json};

use super::puppet::{COMMAND, Puppet, is_running};
use crate::harness::{BINARY, Client, Era, Events, Gateway, eventually};

fn config(command: &[&str], mut settings: Value) -> String {
    settings["command"] = json!(command);
    json!({ "upstreams": { "app": settings }, "plans": { "default": { "rate": "100000/min", "burst": 10000 } } })
        .to_string()
}

async fn session(gateway: &Gateway) -> (Client, Puppet) {
    tokio::join!(gateway.client(Era::Legacy).initialized(), Puppet::initialized(gateway))
}

/// A request on its way, whose response has not started.
fn start(client: &Client, method: &str, params: Value) -> tokio::task::JoinHandle<Events> {
    tokio::spawn(Events::of(client.post(&client.message(method, params))))
}

#[tokio::test]
async fn a_child_gets_its_own_variables_and_one_line_per_message() {
    let mut gateway = Gateway::prepare(&config(&COMMAND, json!({ "env": { "GIVEN": "yes" } })));
    gateway.env.push(("GATEWAYS_OWN".into(), "secret".into()));
    gateway.env.extend(["https_proxy", "NO_PROXY", "NODE_EXTRA_CA_CERTS"].map(|name| (name.into(), "passed".into())));
    gateway.key = gateway.create_key(&["agent"]).await;
    gateway.serve(&[]).await;
    let (client, mut puppet) = session(&gateway).await;
    let env = puppet.file("env");
    assert!(env.contains("GIVEN=yes") && env.contains("PATH=") && !env.contains("GATEWAYS_OWN"), "{env}");
    assert_eq!(env.matches("=passed").count(), 3, "{env}");

    let body =
        "{\"jsonrpc\":\"2.0\",\"id\":1e1,\"method\":\"acme/x\",\"params\":\r\n{\"n\":12345678901234567890123}\n}";
    let reply = tokio::spawn(Events::of(client.bare(http::Method::POST).body(body)));
    puppet.hear().await;
    assert!(puppet.file("in").ends_with(&format!("{}\n", body.replace(['\r', '\n'], " "))));
    puppet.say("Listening on stdio");
    puppet.say(r#"{"level":"info","method":"GET"}"#);
    puppet.say(format!(r#"{{"result":{{"big":"{}"}},"jsonrpc":"2.0","id":10}}"#, "x".repeat(3 << 20)));
    let reply = reply.await.unwrap().finish().await;
    assert_eq!((reply.messages.len(), reply.result()["big"].as_str().unwrap().len()), (1, 3 << 20));
    assert!(gateway.stderr().contains("Listening on stdio"));
}

#[tokio::test]
async fn a_servers_request_waits_for_a_stream_and_its_answer_goes_back() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let (client, mut puppet) = session(&gateway).await;
    puppet.say(json!({ "jsonrpc": "2.0", "id": 0, "method": "roots/list" }));
    let mut standing = Events::of(client.bare(http::Method::GET)).await;
    assert_eq!(standing.next().await.unwrap()["method"], "roots/list");
    client.send(&json!({ "jsonrpc": "2.0", "id": 0, "result": { "roots": [] } })).await;
    assert_eq!(puppet.hear().await["result"], json!({ "roots": [] }));

    let call = start(&client, "acme/x", json!({}));
    let request = puppet.hear().await;
    puppet.notify("resources/list_changed", json!({}));
    puppet.say(json!({ "jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage" }));
    puppet.answer(&request, json!({}));
    assert_eq!(call.await.unwrap().finish().await.messages[0]["method"], "sampling/createMessage");
    assert_eq!(standing.next().await.unwrap()["method"], "notifications/resources/list_changed");
}

#[tokio::test]
async fn a_ping_that_no_client_can_hear_is_answered() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let _opening = start(&gateway.client(Era::Legacy), "initialize", json!({}));
    let mut puppet = Puppet::started(&gateway).await;
    puppet.hear().await;
    puppet.say(json!({ "jsonrpc": "2.0", "id": "early", "method": "ping" }));
    assert_eq!(puppet.hear().await, json!({ "jsonrpc": "2.0", "id": "early", "result": {} }));
}

#[tokio::test]
async fn keys_get_a_child_each_unless_it_is_shared() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let other = Client::new(&gateway.url, &gateway.create_key(&["other"]).await, Era::Modern);
    let _first = start(&gateway.client(Era::Modern), "acme/first", json!({}));
    let mut own = Puppet::discovered(&gateway).await;
    let first = own.hear().await;
    let _others = start(&other, "acme/others", json!({}));
    assert_eq!(Puppet::started(&gateway).await.hear().await["method"], "acme/others");
    let _second = start(&gateway.client(Era::Modern), "acme/second", json!({}));
    let second = own.hear().await;
    assert!(second["method"] == "acme/second" && second["id"] != first["id"], "{second}");
}

#[tokio::test]
async fn callers_of_a_shared_child_see_only_their_own_messages() {
    const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    let gateway = Gateway::with_config(&config(&COMMAND, json!({ "shared": true }))).await;
    let (ann, bob) =
        (gateway.client(Era::Modern), Client::new(&gateway.url, &gateway.create_key(&["bob"]).await, Era::Modern));
    let with_token = || json!({ "_meta": { "progressToken": 7 } });
    let anns = start(&ann, "acme/x", with_token());
    let mut puppet = Puppet::discovered(&gateway).await;
    let from_ann = puppet.hear().await;
    let bobs = start(&bob, "acme/x", with_token());
    let from_bob = puppet.hear().await;
    bob.send(
        &json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": from_ann["id"] } }),
    )
    .await;
    puppet.notify("message", json!({ "level": "info", "data": "whose?" }));
    for (request, name) in [(&from_bob, "bob"), (&from_ann, "ann")] {
        puppet.notify(
            "progress",
            json!({ "progressToken": request["params"]["_meta"]["progressToken"], "message": name }),
        );
        puppet.answer(request, json!({ "for": name }));
    }
    for (events, name) in [(anns, "ann"), (bobs, "bob")] {
        let messages = events.await.unwrap().finish().await.messages;
        assert_eq!(messages.len(), 2, "{messages:?}");
        assert_eq!(messages[0]["params"], json!({ "progressToken": 7, "message": name }));
        assert_eq!((&messages[1]["id"], &messages[1]["result"]["for"]), (&json!(1), &json!(name)));
    }

    let listening = start(&ann, "subscriptions/listen", json!({ "notifications": {} }));
    let listen = puppet.hear().await;
    assert_eq!(listen["method"], "subscriptions/listen");
    puppet.notify("subscriptions/acknowledged", json!({ "_meta": { SUBSCRIPTION: listen["id"] } }));
    let mut listening = listening.await.unwrap();
    assert_eq!(listening.next().await.unwrap()["params"]["_meta"][SUBSCRIPTION], 2);
    drop(listening);
    assert_eq!(puppet.hear().await["params"], json!({ "requestId": listen["id"] }));
}

#[tokio::test]
async fn a_crash_fails_the_call_and_ends_the_session_and_the_tree() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let (client, mut puppet) = session(&gateway).await;
    let call = start(&client, "acme/x", json!({}));
    puppet.hear().await;
    puppet.crash();
    let reply = call.await.unwrap().finish().await;
    assert!(reply.refusal()["may_have_run"] == true && reply.text().contains("exited"), "{reply:?}");
    assert_eq!(client.request("ping", json!({})).await.status, 404);
    puppet.gone().await;
}

#[tokio::test]
async fn a_modern_child_restarts_and_then_backs_off() {
    let gateway = Gateway::with_config(&config(&["sh", "-c", "echo >> starts; exit 3"], json!({}))).await;
    let client = gateway.client(Era::Modern);
    let refusal = eventually("it is not started again at once", async || {
        Some(client.request("acme/x", json!({})).await).filter(|reply| reply.text().contains("keeps crashing"))
    });
    let refusal = refusal.await;
    assert!(refusal.text().contains("exit status: 3") && refusal.refusal()["may_have_run"] == false, "{refusal:?}");
    assert!(std::fs::read(gateway.path("starts")).unwrap().len() >= 5);
}

#[tokio::test]
async fn a_missing_command_says_so() {
    let gateway = Gateway::with_config(&config(&["./no-such-server"], json!({}))).await;
    let reply = gateway.client(Era::Legacy).request("initialize", json!({})).await;
    assert!(reply.text().contains("`./no-such-server` was not found"), "{reply:?}");
}

#[tokio::test]
async fn at_the_cap_the_longest_idle_session_without_a_stream_gives_way() {
    let gateway = Gateway::with_config(&config(&[BINARY, "demo", "--stdio"], json!({ "sessions": 3 }))).await;
    let open = async || gateway.client(Era::Legacy).initialized().await;
    let stand = async |client: &Client| Events::of(client.bare(http::Method::GET)).await;
    let streaming = open().await;
    let _stream = stand(&streaming).await;
    let (used, idle) = (open().await, open().await);
    used.request("ping", json!({})).await;
    let newest = open().await;
    for (client, status) in [(&streaming, 200), (&used, 200), (&idle, 404), (&newest, 200)] {
        assert_eq!(client.request("ping", json!({})).await.status, status);
    }
    let _streams = (stand(&used).await, stand(&newest).await);
    let refused = gateway.client(Era::Legacy).request("initialize", json!({})).await;
    assert!(refused.text().contains("all 3 of its `sessions` are in use"), "{refused:?}");
}

#[tokio::test]
async fn a_key_gets_its_share_of_the_sessions_and_keeps_it() {
    let gateway = Gateway::with_config(&config(&[BINARY, "demo", "--stdio"], json!({ "sessions": 4 }))).await;
    let (other, mut streams, mut sessions) = (gateway.create_key(&["other"]).await, Vec::new(), Vec::new());
    for _ in 0..4 {
        streams.push(Events::of(gateway.client(Era::Legacy).initialized().await.bare(http::Method::GET)).await);
    }
    for _ in 0..2 {
        sessions.push(Client::new(&gateway.url, &other, Era::Legacy).initialized().await);
    }
    let refused = gateway.client(Era::Legacy).request("initialize", json!({})).await;
    assert!(refused.text().contains("all 4 of its `sessions` are in use"), "{refused:?}");
    for session in &sessions {
        assert_eq!(session.request("ping", json!({})).await.outcome(), "ok");
    }
}

#[tokio::test]
async fn a_noisy_childs_log_is_bounded_and_says_what_was_dropped() {
    let script = format!("yes noise | head -n 20000 >&2; yes banner | head -n 5000; exec '{BINARY}' demo --stdio");
    let gateway = Gateway::with_config(&config(&["sh", "-c", &script], json!({}))).await;
    gateway.client(Era::Legacy).initialized().await.bare(http::Method::DELETE).send().await.unwrap();
    let said = regex::Regex::new(r"dropped (\d+) lines").unwrap();
    let dropped: usize =
        eventually("the loss is told", async || said.captures(&gateway.stderr())?[1].parse().ok()).await;
    let log = gateway.stderr();
    assert_eq!(log.matches("noise").count() + log.matches("banner").count() + dropped, 25_000);
    assert!(log.len() < 512 << 10, "{}", log.len());
}

#[tokio::test]
async fn a_hung_child_is_replaced_but_not_one_that_only_lost_a_call() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({ "timeout": "3s" }))).await;
    let client = gateway.client(Era::Modern);
    let _lost = start(&client, "prompts/list", json!({}));
    let mut puppet = Puppet::discovered(&gateway).await;
    let ping = loop {
        let heard = puppet.hear().await;
        if heard["method"] == "ping" {
            break heard;
        }
    };
    puppet.answer(&ping, json!({}));

    let _hung = start(&client, "prompts/list", json!({}));
    puppet.gone().await;
    assert_eq!(puppet.file("in").matches(r#""ping""#).count(), 2);
    let _retry = start(&client, "prompts/list", json!({}));
    assert_eq!(Puppet::started(&gateway).await.hear().await["method"], "prompts/list");
}

#[tokio::test]
async fn a_child_that_ignores_the_probe_or_exits_on_it_is_taken_for_legacy() {
    for (script, tries) in [("cat > heard", 1), ("read -r line; exit 1", 8)] {
        let gateway = Gateway::with_config(&config(&["sh", "-c", script], json!({}))).await;
        for _ in 0..tries {
            let reply = gateway.client(Era::Modern).request("server/discover", json!({})).await;
            assert!(reply.status == 400 && reply.text().contains("Send `initialize`"), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn a_number_that_a_child_echoes_as_a_string_still_finds_its_request() {
    let gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let (client, mut puppet) = session(&gateway).await;
    let call = start(&client, "ping", json!({ "_meta": { "progressToken": 7 } }));
    let id = puppet.hear().await["id"].clone();
    puppet.notify("progress", json!({ "progressToken": "7", "progress": 1 }));
    puppet.answer(&json!({ "id": id.to_string() }), json!({}));
    let messages = call.await.unwrap().finish().await.messages;
    assert_eq!((&messages[0]["params"]["progressToken"], &messages[1]["id"]), (&json!(7), &id));
}

#[tokio::test]
async fn a_session_of_another_replica_is_refused_with_that_cause() {
    let yaml = config(&[BINARY, "demo", "--stdio"], json!({}));
    let (first, mut second) = (Gateway::with_config(&yaml).await, Gateway::prepare(&yaml));
    second.env.push(("TIDEGATE_STATE".into(), first.path("state").display().to_string()));
    second.serve(&[]).await;
    let mut client = first.client(Era::Legacy).initialized().await;
    client.url.clone_from(&second.url);
    let reply = client.request("ping", json!({})).await;
    assert!(reply.status == 404 && reply.text().contains("each client to one replica"), "{reply:?}");
}

#[tokio::test]
async fn the_tree_ends_with_its_session_and_with_the_gateway() {
    let mut gateway = Gateway::with_config(&config(&COMMAND, json!({}))).await;
    let (client, puppet) = session(&gateway).await;
    assert!(puppet.pids.iter().all(|pid| is_running(*pid)));
    client.bare(http::Method::DELETE).send().await.unwrap();
    puppet.gone().await;

    let (_, puppet) = session(&gateway).await;
    gateway.restart().await;
    puppet.gone().await;

    let (_, puppet) = session(&gateway).await;
    gateway.signal(rustix::process::Signal::TERM);
    assert!(gateway.exited().await.success());
    puppet.gone().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_descendant_that_left_the_process_group_ends_too() {
    let script = format!("setsid sh -c 'echo $$ > stray; exec sleep 60' & exec '{BINARY}' demo --stdio");
    let gateway = Gateway::with_config(&config(&["sh", "-c", &script], json!({}))).await;
    let client = gateway.client(Era::Legacy).initialized().await;
    let stray =
        eventually("it has left", async || std::fs::read_to_string(gateway.path("stray")).ok()?.trim().parse().ok())
            .await;
    client.bare(http::Method::DELETE).send().await.unwrap();
    eventually("it has ended", async || (!is_running(stray)).then_some(())).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn two_hundred_ended_sessions_leave_nothing_behind() {
    use std::fs;

    let gateway = Gateway::with_config(&config(&[BINARY, "demo", "--stdio"], json!({ "idle": "2s" }))).await;
    let process = std::path::PathBuf::from(format!("/proc/{}", gateway.pid()));
    let churn = async |sessions: usize| {
        for number in 0..sessions {
            let client = gateway.client(Era::Legacy).initialized().await;
            assert_eq!(client.call("list_videos", json!({})).await.outcome(), "ok");
            match number % 4 {
                0 => drop(client.bare(http::Method::DELETE).send().await.unwrap()),
                1 => drop(Events::of(client.bare(http::Method::GET)).await),
                2 => drop(super::line::Line::sse(&gateway, Era::Legacy).await.initialized().await),
                _ => {}
            }
        }
        eventually("no child is left", async || {
            let mut threads = fs::read_dir(process.join("task")).unwrap().flatten();
            threads.all(|thread| fs::read(thread.path().join("children")).unwrap_or_default().is_empty()).then_some(())
        })
        .await;
    };
    // The store opens connections as it needs them, and keeps them.
    let descriptors = || {
        let targets =
            fs::read_dir(process.join("fd")).unwrap().flatten().filter_map(|fd| fs::read_link(fd.path()).ok());
        targets.filter(|target| !target.to_string_lossy().contains("state.db")).count()
    };
    let kilobytes = || -> u64 {
        let status = fs::read_to_string(process.join("status")).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    churn(40).await;
    let before = (descriptors(), kilobytes());
    churn(200).await;
    eventually("the descriptors are closed", async || (descriptors() <= before.0).then_some(())).await;
    println!("descriptors and KiB: {before:?}, then {:?}", (descriptors(), kilobytes()));
    assert!(kilobytes() < before.1 + 6 * 1024, "{} KiB, from {}", kilobytes(), before.1);
}
