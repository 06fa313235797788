//! The yardstick: nginx as a plain keep-alive reverse proxy with its access log.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{Identity, Process, free_address};

pub struct Nginx {
    pub process: Process,
    pub address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    pub async fn start(upstream: SocketAddr, identity: Option<&Identity>) -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let tls = identity.map_or_else(String::new, |identity| {
            let (cert, key) = (identity.cert(), identity.key());
            format!("ssl http2; ssl_protocols TLSv1.3; ssl_certificate {cert:?}; ssl_certificate_key {key:?}")
        });
        // Event streams need buffering off. The buffers are sized so that no body goes through a temporary file.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid;
             events {{ worker_connections 1024; }}
             http {{
                 access_log access.log;
                 client_body_temp_path body; proxy_temp_path proxy;
                 fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
                 client_max_body_size 16m; client_body_buffer_size 2m;
                 keepalive_requests 1000000000;
                 upstream fixture {{ server {upstream}; keepalive 128; keepalive_requests 1000000000; }}
                 server {{
                     listen {address} {tls};
                     location / {{
                         proxy_pass http://fixture;
                         proxy_http_version 1.1;
                         proxy_set_header Connection '';
                         proxy_buffering off;
                         proxy_buffer_size 64k; proxy_buffers 8 64k;
                     }}
                 }}
             }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config)?;
        let mut command = Process::on_proxy_core("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let process = Process::spawn(&mut command)?.listening(address).await.context("is nginx on PATH?")?;
        Ok(Self { process, address, _folder: folder })
    }
}
