//! Promise 8: at each stated limit the work is done, and one past it comes a refusal that names the limit.

use serde_json::{Value, json};

use crate::harness::*;

/// The last size that passes, the first that does not, what is made of a size, and words of the refusal.
type Case<T> = (usize, usize, fn(usize) -> T, &'static str);

fn x(count: usize) -> String {
    "x".repeat(count)
}

fn rule(mut fields: Value) -> Value {
    fields["action"] = "deny".into();
    json!({ "rules": [fields] })
}

#[tokio::test]
async fn limits_of_the_config() {
    let cases: &[Case<Value>] = &[
        (64, 65, |n| json!({ "upstreams": { x(n): { "command": ["cat"] } } }), "at most 64"),
        (10_000, 10_001, |n| json!({ "rules": vec![json!({ "action": "deny" }); n] }), "the limit is 10000"),
        (256, 257, |n| json!({ "include": (0..n).map(|n| format!("{n}.yaml")).collect::<Vec<_>>() }), "at most 256"),
        (8, 9, |n| json!({ "include": [format!("deep{n}.yaml")] }), "more than 8 deep"),
        (100, 101, |n| rule(json!({ "name": x(n) })), "at most 100 bytes"),
        (8192, 8193, |n| rule(json!({ "when": format!("args.a == '{}'", x(n - 12)) })), "8192 bytes"),
        (32, 33, |n| rule(json!({ "when": format!("{}args.a{}", "(".repeat(n), ")".repeat(n)) })), "nest 32 levels"),
        (32, 33, |n| rule(json!({ "when": format!("args.a{} > 0", "+1".repeat(n - 1)) })), "nest 32 levels"),
        (1000, 999, |n| json!({ "results": { "text": n } }), "1KB or more"),
        (1000, 999, |n| json!({ "results": { "media": n } }), "1KB or more"),
        (64 << 20, (64 << 20) + 1, |n| json!({ "results": { "text": n } }), "64MiB or less"),
        (1000, 999, |n| rule(json!({ "results": { "text": n } })), "1KB or more"),
        (1000, 999, |n| rule(json!({ "results": { "media": n } })), "1KB or more"),
        (64 << 20, (64 << 20) + 1, |n| rule(json!({ "results": { "text": n } })), "64MiB or less"),
        (1000, 999, |n| json!({ "results": { "lifetime": format!("{n}ms") } }), "1s to 30d"),
        (720, 721, |n| json!({ "results": { "lifetime": format!("{n}h") } }), "1s to 30d"),
        (36_500, 36_501, |n| json!({ "audit": { "retention": format!("{n}d") } }), "100 years"),
    ];
    let gateway = Gateway::prepare("");
    let write = |name: &str, config: Value| std::fs::write(gateway.path(name), config.to_string()).unwrap();
    (0..257).for_each(|n| write(&format!("{n}.yaml"), json!({})));
    write("deep1.yaml", json!({}));
    (2..10).for_each(|n| write(&format!("deep{n}.yaml"), json!({ "include": [format!("deep{}.yaml", n - 1)] })));
    for (most, past, make, refusal) in cases {
        for size in [most, past] {
            let mut config = make(*size);
            config["upstreams"]["app"] = json!({ "command": ["cat"] });
            write("tidegate.yaml", config);
            judge(gateway.cli(&["check", "--offline"]).await, size == most, refusal);
        }
    }
}

#[tokio::test]
async fn limits_of_keys() {
    let cases: &[Case<Vec<String>>] = &[
        (128, 129, |n| vec![x(n)], "1 to 128 bytes"),
        (128, 129, |n| vec![format!("owned{n}"), format!("--owner={}", x(n))], "1 to 128 bytes"),
        (64, 65, |n| (0..n).map(|n| format!("--group=g{n}")).chain([format!("member{n}")]).collect(), "64 groups"),
    ];
    let gateway = Gateway::prepare("upstreams: { app: { command: [cat] } }");
    for (most, past, make, refusal) in cases {
        for size in [most, past] {
            let words = make(*size);
            let words: Vec<_> = ["keys", "create"].into_iter().chain(words.iter().map(String::as_str)).collect();
            judge(gateway.cli(&words).await, size == most, refusal);
        }
    }
    assert_eq!(gateway.rows(&["keys", "list"]).await.len(), cases.len());
}

fn judge(output: Output, passes: bool, refusal: &str) {
    assert_eq!(
        (output.code, output.stderr.contains(refusal)),
        (Some((!passes).into()), !passes),
        "{refusal}: {output:?}"
    );
}

#[tokio::test]
async fn limits_of_a_call() {
    let cases: &[Case<Value>] = &[
        (65_536, 65_537, |n| json!({ "sql": format!("SELECT '{}'", x(n - 9)) }), "longer than 64 KiB"),
        (32_768, 32_769, |n| json!({ "path": format!("/srv/{}", x(n - 5)) }), "longer than 32768 bytes"),
        (256, 257, |n| json!({ "items": vec![json!({}); n] }), "more than 256 values"),
        (10usize.pow(15), 10usize.pow(15) + 1, |n| json!({ "amount": n }), "larger than 10^15"),
    ];
    let rules = r#"rules:
      - { when: 'has(args.sql) && sql_kind(args.sql) != "read"', action: deny }
      - { when: 'has(args.path) && !path_inside(args.path, "/srv")', action: deny }
      - { when: 'has(args.items) && args.items.exists(item, item.force)', action: deny }
      - { name: sums, when: has(args.amount), budget: { sum: args.amount, max: 1000000000000000, window: 1h } }"#;
    let upstream = Upstream::start().await;
    let items = json!({ "type": "array", "items": { "properties": { "force": { "default": false } } } });
    upstream
        .add_tool(json!({ "name": "get_x", "inputSchema": { "type": "object", "properties": { "items": items } } }));
    let gateway = Gateway::start(&upstream, rules).await;
    let client = gateway.client(Era::Modern);
    for (most, past, make, refusal) in cases {
        assert_eq!(client.call("get_x", make(*most)).await.outcome(), "ok", "{refusal}");
        let reply = client.call("get_x", make(*past)).await;
        assert!(reply.outcome() == "denied" && reply.text().contains(refusal), "{}", reply.text());
    }
    for (bytes, outcome) in [(1024, "ok"), (1025, "malformed")] {
        let mut message = client.message("tools/call", json!({ "name": "get_x", "arguments": {} }));
        message["id"] = x(bytes - "\"\"".len()).into();
        assert_eq!(client.send(&message).await.finish().await.outcome(), outcome);
    }
    assert_eq!(upstream.seen("get_x").len(), cases.len() + 1);
    assert_eq!(gateway.logged("denied", cases.len()).await.len(), cases.len());
}

#[tokio::test]
async fn limits_of_reading_a_kept_result() {
    let cases: &[Case<(&str, String)>] = &[
        (256, 257, |n| ("search", x(n)), "at most 256 bytes"),
        (512, 513, |n| ("pointer", format!("/{}", x(n - 1))), "at most 512 bytes"),
    ];
    let upstream = Upstream::start().await;
    upstream.on("read_note", async |seen| {
        seen.result(json!({ "content": [], "structuredContent": { x(511): x(40_000) } }))
    });
    let gateway = Gateway::start(&upstream, "").await;
    let client = gateway.client(Era::Modern);
    let cut = client.call("read_note", json!({})).await;
    let id = &cut.result()["_meta"]["dev.tidegate/truncated"]["result_id"];
    for (most, past, make, refusal) in cases {
        let read = async |(name, value): (&str, String)| {
            client.call("tidegate_read_result", json!({ "result_id": id, name: value })).await
        };
        assert_eq!(read(make(*most)).await.outcome(), "ok", "{refusal}");
        assert!(read(make(*past)).await.text().contains(refusal), "{refusal}");
    }
}

#[tokio::test]
async fn a_tool_in_a_list_of_too_many_pages_is_taken_as_irreversible() {
    for (pages, outcome) in [(1000, "ok"), (1001, "pending")] {
        let upstream = Upstream::start().await;
        upstream.on("tools/list", move |seen| async move {
            seen.result(match seen.json["params"]["cursor"].as_str().map_or(1, |page| page.parse().unwrap()) {
                page if page < pages => json!({ "tools": [], "nextCursor": (page + 1).to_string() }),
                _ => json!({ "tools": [{ "name": "read_note", "inputSchema": { "type": "object" } }] }),
            })
        });
        let gateway = Gateway::start(&upstream, "approvals: { hold: 1ms }").await;
        assert_eq!(gateway.client(Era::Modern).call("read_note", json!({})).await.outcome(), outcome);
        if outcome == "pending" {
            assert!(gateway.ok(&["approvals", "show", &gateway.pending().await]).await.contains("1000 pages"));
        }
    }
}

#[tokio::test]
async fn a_full_table_of_counts_is_named_as_the_cause() {
    let upstream = Upstream::start().await;
    let rules = vec![json!({ "rate": "1/h", "per": "args.n" }); 1000];
    let gateway = Gateway::start(&upstream, &format!("rules: {}", json!(rules))).await;
    let client = gateway.client(Era::Modern);
    let call = async |n: usize| client.call("read_note", json!({ "n": n })).await;
    for n in 0..100 {
        assert_eq!(call(n).await.outcome(), "ok");
    }
    for (n, cause) in [(100, "already keeps 100000 counts"), (0, "over the rate limit")] {
        let reply = call(n).await;
        assert!(reply.outcome() == "limited" && reply.text().contains(cause), "{}", reply.text());
    }
    assert_eq!(upstream.seen("read_note").len(), 100);
}
