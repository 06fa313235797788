//! The scenarios that repeat one kind of call, beside nginx wherever it can carry the same calls.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;

use crate::rig::fixture::{Fixture, PAY, WRITE};
use crate::rig::load::{Contender, Load, compare};
use crate::rig::{Call, Endpoint, Era, Expect, Gateway, Identity, Nginx, Reply, Wire, spawn_issuer};

#[derive(Clone, Copy)]
pub struct Relay {
    pub name: &'static str,
    pub about: &'static str,
    call: Call,
    expect: Expect,
    connections: usize,
    /// The connections are spread over this many.
    keys: usize,
    era: Era,
    with: With,
}

/// What a scenario changes about the gateway.
#[derive(Clone, Copy, PartialEq)]
enum With {
    Defaults,
    Tls,
    Http2,
    Jwt,
    StdioUpstream,
    Replicated,
    HiddenTools,
    SignedIdentity,
    /// An upstream that speaks only this era.
    UpstreamOf(Era),
    /// An endpoint of ten upstreams, of which one may never answer.
    Merged {
        one_hangs: bool,
    },
}

const SMALL: Call = Call::SMALL;
const MEGABYTE: Call = Call { bytes: 1_000_000, ..SMALL };
const BUDGETED: Call = Call { tool: WRITE, ..SMALL };
const LIST: Call = Call { method: "tools/list", ..SMALL };

const fn relay(name: &'static str, about: &'static str, call: Call) -> Relay {
    Relay {
        name,
        about,
        call,
        expect: Expect::Untouched,
        connections: 64,
        keys: 1,
        era: Era::Modern,
        with: With::Defaults,
    }
}

pub const HEADLINE: &[Relay] = &[
    relay("json", "200-byte results as JSON", SMALL),
    relay("sse", "200-byte results as SSE", Call { reply: Reply::Sse, ..SMALL }),
    relay("16k", "16 KB results", Call { bytes: 16_000, ..SMALL }),
    Relay { expect: Expect::Cut, connections: 8, ..relay("1m", "1 MB results, cut and stored", MEGABYTE) },
    Relay { connections: 1, ..relay("round-trip", "200-byte results", SMALL) },
];

pub const WIDE: &[Relay] = &[
    Relay { expect: Expect::Cut, ..relay("1m-64", "1 MB results, cut and stored", MEGABYTE) },
    Relay {
        expect: Expect::Cut,
        ..relay("1m-sse", "1 MB results as SSE, cut and stored", Call { reply: Reply::Sse, ..MEGABYTE })
    },
    Relay {
        era: Era::Legacy,
        ..relay("legacy", "legacy sessions, with SSE replies", Call { reply: Reply::Sse, ..SMALL })
    },
    Relay { with: With::StdioUpstream, ..relay("stdio", "a stdio upstream, whose own CPU is not counted", SMALL) },
    Relay { with: With::Tls, ..relay("tls", "HTTP/1.1 over TLS", SMALL) },
    Relay { with: With::Http2, ..relay("http2", "HTTP/2 over TLS", SMALL) },
    Relay { with: With::Jwt, ..relay("jwt", "a JWT in place of the key", SMALL) },
    Relay { with: With::SignedIdentity, ..relay("identity", "a signed identity for the upstream", SMALL) },
    Relay { with: With::Merged { one_hangs: false }, ..relay("endpoint", "an endpoint of ten upstreams", SMALL) },
    Relay { with: With::Merged { one_hangs: true }, ..relay("endpoint-hung", "the same, with one hung", SMALL) },
    Relay { with: With::UpstreamOf(Era::Legacy), ..relay("to-legacy", "modern clients, a legacy upstream", SMALL) },
    Relay {
        era: Era::Legacy,
        with: With::UpstreamOf(Era::Modern),
        ..relay("to-modern", "legacy clients, a modern upstream", SMALL)
    },
    relay("budget", "calls charged to a budget in SQLite", BUDGETED),
    relay("irreversible", "irreversible calls, each synced to disk before it is sent", Call { tool: PAY, ..SMALL }),
    Relay {
        with: With::Replicated,
        ..relay("redis", "reads with limits in Redis and the log shipped to PostgreSQL", SMALL)
    },
    Relay { with: With::Replicated, ..relay("postgres", "calls charged to a budget in PostgreSQL", BUDGETED) },
    Relay { keys: 64, ..relay("budget-64", "64 keys, each with its budget in SQLite", BUDGETED) },
    Relay { keys: 64, with: With::Replicated, ..relay("postgres-64", "the same in PostgreSQL", BUDGETED) },
    Relay { expect: Expect::Tools(1000), connections: 8, ..relay("list", "a list of 1,000 tools", LIST) },
    Relay {
        expect: Expect::Tools(889),
        connections: 8,
        with: With::HiddenTools,
        ..relay("list-hidden", "the same, with 111 hidden", LIST)
    },
    Relay { connections: 8, ..relay("arguments", "1 MB arguments", Call { note: 1_000_000, ..SMALL }) },
    Relay { connections: 8, ..relay("rows", "1 MB arguments in small objects", Call { rows: 1_000_000, ..SMALL }) },
];

impl Relay {
    pub async fn run(self) -> Result<()> {
        let Self { call, expect, connections, keys, era, with, .. } = self;
        let upstream = Fixture::new(if call.method == LIST.method { 1000 } else { 0 }, None)?.spawn()?;
        let mut config = Gateway::config(upstream);
        let identity = Identity::new()?;
        let (mut wire, mut tls, mut token) = (Wire::Plain, None, None);
        let never_accepts = std::net::TcpListener::bind("127.0.0.1:0")?;
        match with {
            With::Defaults => {}
            With::SignedIdentity => config["upstreams"]["main"]["identity"] = json!("signed"),
            With::UpstreamOf(era) => {
                let address = Fixture::new(0, None)?.only(era).spawn()?;
                config["upstreams"]["main"]["url"] = json!(format!("http://{address}/mcp"));
            }
            With::Merged { one_hangs } => {
                for number in 1..10 {
                    config["upstreams"][format!("other{number}")] = config["upstreams"]["main"].clone();
                }
                if one_hangs {
                    config["upstreams"]["other9"]["url"] = json!(format!("http://{}/mcp", never_accepts.local_addr()?));
                }
                config["endpoints"] = json!({"ten": {}});
            }
            With::HiddenTools => config["rules"][1] = json!({"tools": ["get_report_9*"], "hide": true}),
            With::Tls => (wire, tls) = (Wire::Tls(identity.connector("http/1.1")?), Some(&identity)),
            With::Http2 => (wire, tls) = (Wire::Http2(identity.connector("h2")?), Some(&identity)),
            With::Jwt => (config["oauth"], token) = spawn_issuer().map(|(settings, token)| (settings, Some(token)))?,
            With::StdioUpstream => {
                config["upstreams"]["main"] = json!({"command": crate::fixture_command(&["stdio"])?})
            }
            With::Replicated => {
                let [Ok(store), Ok(redis)] = ["TIDEGATE_TEST_POSTGRES", "TIDEGATE_TEST_REDIS"].map(std::env::var)
                else {
                    println!("  skipped: run it under .ci/with-services");
                    return Ok(());
                };
                (config["store"], config["redis"]) = (json!(store), json!(redis));
            }
        }
        if let Some(identity) = tls {
            config["tls"] = json!({"cert": identity.cert(), "key": identity.key()});
        }

        println!("  connections: {connections}");
        let (gateway, nginx) = (Gateway::start(config).await?, Nginx::start(upstream, tls).await?);
        let keyed = gateway.endpoint(&[]).await?;
        let endpoint = Endpoint { era, wire, key: token.unwrap_or(keyed.key), ..keyed };
        let mut load = Load::connect(&endpoint, call, expect, connections / keys).await?;
        for other in try_join_all((1..keys).map(|_| gateway.endpoint(&[]))).await? {
            load.join(Load::connect(&other, call, expect, connections / keys).await?);
        }
        let mut contenders = vec![Contender { name: "tidegate", process: &gateway.process, load }];
        if let With::Merged { .. } = with {
            let merged = Endpoint { upstream: "ten", ..endpoint.clone() };
            Load::connect(&merged, LIST, Expect::Tools(9), 1).await?;
            let load = Load::connect(&merged, Call { tool: "main__get_text", ..call }, expect, connections).await?;
            contenders[0].name = "own path";
            contenders.insert(0, Contender { name: "endpoint", process: &gateway.process, load });
        }
        if with != With::StdioUpstream {
            let expect = if expect == Expect::Cut { Expect::Untouched } else { expect };
            let load =
                Load::connect(&Endpoint { address: nginx.address, ..endpoint }, call, expect, connections).await?;
            contenders.push(Contender { name: "nginx", process: &nginx.process, load });
        }
        compare(contenders).await
    }
}
