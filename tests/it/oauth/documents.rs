//! Clients whose id is the URL of a metadata document. Every URL here leads to a listener of the test's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::company::{Company, Page};
use super::server::{App, ON, REDIRECT};

/// A gateway that trusts the certificate of a server of documents on loopback.
struct Stage {
    company: Company,
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl Stage {
    async fn new(yaml: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], key.serialize_der().try_into().unwrap());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, connections) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
        let counted = connections.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                counted.fetch_add(1, SeqCst);
                let handshake = acceptor.accept(tcp);
                tokio::spawn(async move {
                    let (mut stream, mut head) = (BufReader::new(handshake.await?), String::new());
                    while stream.read_line(&mut head).await? > 2 {}
                    stream.write_all(answer(port, head.split(' ').nth(1).unwrap()).await.as_bytes()).await?;
                    stream.shutdown().await
                });
            }
        });
        let mut company = Company::prepare(&format!("{ON}{yaml}")).await;
        let roots = company.gateway.path("roots.pem");
        std::fs::write(&roots, authority.pem()).unwrap();
        company.gateway.env.push(("SSL_CERT_FILE".into(), roots.to_str().unwrap().into()));
        company.gateway.serve(&[]).await;
        Self { company, port, connections }
    }

    fn app(&self, host: &str, path: &str) -> App {
        App { id: format!("https://{host}:{}{path}", self.port), browser: self.company.browser("ann") }
    }

    async fn authorize(&self, path: &str) -> Page {
        self.app("localhost", path).authorize(&[]).await
    }
}

async fn answer(port: u16, path: &str) -> String {
    let id = format!("https://localhost:{port}{path}");
    let mut document = json!({ "client_id": id, "client_name": "Editor", "redirect_uris": [REDIRECT] });
    let mut status = "200 OK";
    match path {
        "/moved" => status = "302 Found\r\nlocation: /client",
        "/slow" => std::future::pending().await,
        "/large" => document["logo_uri"] = "x".repeat(16 << 10).into(),
        "/borrowed" => document["client_id"] = format!("https://localhost:{port}/client").into(),
        "/nameless" => document["client_name"] = json!(null),
        "/secret" => document["token_endpoint_auth_method"] = "client_secret_basic".into(),
        _ => {}
    }
    let document = document.to_string();
    format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{document}", document.len())
}

const LOOPBACK_ALLOWED: &str = "  client_networks: [127.0.0.1/32]";

#[tokio::test]
async fn a_client_with_a_metadata_document_needs_no_registration() {
    let stage = Stage::new(LOOPBACK_ALLOWED).await;
    let app = stage.app("localhost", "/client");
    app.authorize(&[]).await.is(200, "<b>localhost</b>");
    app.authorize(&[("redirect_uri", "https://other.example/back")]).await.is(400, "has not registered");
    assert!(app.tokens(&[]).await["access_token"].is_string());
    assert_eq!(stage.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn a_private_address_is_not_connected_to_by_name_or_by_number() {
    let stage = Stage::new("").await;
    for host in ["localhost", "127.0.0.1", "[::ffff:7f00:1]"] {
        stage.app(host, "/client").authorize(&[]).await.is(400, "no public address");
    }
    assert_eq!(stage.connections.load(SeqCst), 0);
    stage.company.recorded(&["oauth/authorize", "no public address"]).await;
}

#[tokio::test]
async fn a_document_is_small_quick_its_own_and_not_redirected() {
    let stage = Stage::new(LOOPBACK_ALLOWED).await;
    let faults = [
        ("/moved", "HTTP 302"),
        ("/slow", "within 5s"),
        ("/large", "over 16"),
        ("/borrowed", "not its own URL"),
        ("/nameless", "must have a `client_name`"),
        ("/secret", "must be `none`"),
    ];
    for (path, cause) in faults {
        stage.authorize(path).await.is(400, cause);
    }
    assert_eq!(stage.connections.load(SeqCst), faults.len());
    stage.app("127.0.0.1", "/client").authorize(&[]).await.is(400, "certificate");
}

#[tokio::test]
async fn one_address_can_cause_only_so_many_fetches() {
    let stage = Stage::new(LOOPBACK_ALLOWED).await;
    stage.authorize("/client").await.is(200, "Editor");
    let mut refused = None;
    for number in 0..200 {
        refused = Some(stage.authorize(&format!("/client-{number}")).await).filter(|page| page.status != 200);
        if refused.is_some() {
            break;
        }
    }
    refused.unwrap().is(503, "try again");
    stage.authorize("/client").await.is(200, "Editor");
}
