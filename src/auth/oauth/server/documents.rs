//! Client ID metadata documents. A stranger chooses their URLs, so each fetch is guarded and bounded.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode, header};
use ipnet::IpNet;
use tokio::sync::Semaphore;
use url::Url;

use super::client::{Client, Metadata};
use super::error::{Error, Result};
use crate::auth::Throttle;
use crate::mcp::headers::{JSON, text_of};
use crate::outbound::fetch_from;
use crate::text;

const MAX_URL: usize = 512;
const MAX_DOCUMENT: usize = 16 << 10;
const MAX_CACHED: usize = 1000;
const MAX_FETCHES: usize = 16;
const FETCH_WITHIN: Duration = Duration::from_secs(5);
const DEFAULT_TTL: Duration = Duration::from_secs(5 * 60);
const MAX_TTL: Duration = Duration::from_secs(60 * 60);

/// IANA's special-purpose ranges, multicast, and the address at which Azure's virtual machines reach their host.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
                    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
                    203.0.113.0/24 224.0.0.0/3 ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1";
    networks.split(' ').flat_map(str::parse).collect()
});

pub struct Documents {
    /// Private networks that may be reached all the same.
    allowed: Vec<IpNet>,
    /// Each with the moment until which it stands.
    cache: quick_cache::sync::Cache<String, (Instant, Client)>,
    fetches: Arc<Semaphore>,
    per_address: Throttle,
}

impl Documents {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self {
            allowed: allowed.to_vec(),
            cache: quick_cache::sync::Cache::new(MAX_CACHED),
            fetches: Arc::new(Semaphore::new(MAX_FETCHES)),
            per_address: Throttle::default(),
        }
    }

    /// The client whose id is this URL. `peer` is who asks.
    pub async fn client(&self, id: &str, peer: IpAddr) -> Result<Client> {
        let unusable = |cause: String| {
            Error::new(
                "invalid_client",
                format!("the client's metadata at {} can't be used: {cause}", text::clip(id, 200)),
            )
        };
        let url = document_url(id).map_err(unusable)?;
        if let Some((_, client)) = self.cache.get(id).filter(|(until, _)| Instant::now() < *until) {
            return Ok(client);
        }
        let busy = || Error::unavailable("too many clients' metadata is being fetched; try again in a moment");
        self.per_address.failed(peer).map_err(|_| busy())?;
        let permit = Arc::new(self.fetches.clone().try_acquire_owned().map_err(|_| busy())?);
        let fetching = async {
            // A lookup can't be cancelled, so it keeps the permit until it ends.
            let (named, permit) = (url.clone(), permit.clone());
            let found = tokio::task::spawn_blocking(move || (named.socket_addrs(|| None), permit)).await;
            let addresses = found.ok().and_then(|(addresses, _)| addresses.ok()).unwrap_or_default();
            // One cause for both, so that a stranger does not learn which private names exist.
            let address = choose(addresses, &self.allowed).ok_or("its host has no public address")?;
            fetch(address, &url).await
        };
        let fetched = tokio::time::timeout(FETCH_WITHIN, fetching).await;
        let late = |_| Err(format!("it did not arrive within {FETCH_WITHIN:?}"));
        let (client, ttl) = fetched.unwrap_or_else(late).map_err(unusable)?;
        self.cache.insert(id.into(), (Instant::now() + ttl, client.clone()));
        Ok(client)
    }
}

fn document_url(id: &str) -> std::result::Result<Url, String> {
    // A URL that is written as it is normalised has no dot segments.
    let is_plain = |url: &Url| url.as_str() == id && url.username().is_empty() && url.password().is_none();
    let is_document = |url: &Url| url.scheme() == "https" && url.path() != "/" && url.fragment().is_none();
    Url::parse(id).ok().filter(|url| id.len() <= MAX_URL && is_plain(url) && is_document(url)).ok_or_else(|| {
        format!("it must be a normalised https URL with a path, no fragment or user name, and at most {MAX_URL} bytes")
    })
}

/// The address to connect to. IPv4 comes first, since many machines have no route for IPv6.
fn choose(addresses: Vec<SocketAddr>, allowed: &[IpNet]) -> Option<SocketAddr> {
    let may_reach = |address: &SocketAddr| {
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address.ip().to_canonical()));
        is_in(allowed) || !is_in(&NOT_PUBLIC)
    };
    addresses.into_iter().filter(may_reach).min_by_key(SocketAddr::is_ipv6)
}

/// The document's client, and how long it may be remembered.
async fn fetch(address: SocketAddr, url: &Url) -> std::result::Result<(Client, Duration), String> {
    let reply = fetch_from(address, MAX_DOCUMENT, url, HeaderMap::from_iter([(header::ACCEPT, JSON)])).await?;
    if reply.status() != StatusCode::OK {
        return Err(format!("it answered HTTP {}, and only 200 counts", reply.status()));
    }
    let metadata = Metadata::read(reply.body()).map_err(|error| error.cause)?;
    if metadata.client_id.as_deref() != Some(url.as_str()) {
        return Err("its `client_id` is not its own URL".into());
    }
    if metadata.client_name.is_none() || metadata.client_secret.is_some() {
        return Err("it must have a `client_name`, and no `client_secret`".into());
    }
    let may_be_public = metadata.token_endpoint_auth_method.as_ref().is_none_or(|method| method == "none")
        || metadata.token_endpoint_auth_methods_supported.iter().flatten().any(|method| method == "none");
    if !may_be_public {
        return Err("its `token_endpoint_auth_method` must be `none`".into());
    }
    let cache_control = text_of(reply.headers(), &header::CACHE_CONTROL).unwrap_or_default();
    Ok((metadata.client().map_err(|error| error.cause)?, ttl(cache_control)))
}

fn ttl(cache_control: &str) -> Duration {
    let limit = |directive: &str| match directive.trim() {
        "no-store" | "no-cache" => Some(Duration::ZERO),
        directive => directive.strip_prefix("max-age=")?.parse().ok().map(Duration::from_secs),
    };
    cache_control.to_ascii_lowercase().split(',').filter_map(limit).min().unwrap_or(DEFAULT_TTL).min(MAX_TTL)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing here is connected to or looked up.
    fn chosen(addresses: &str, allowed: &[IpNet]) -> Option<String> {
        let addresses = addresses.split(' ').map(|address| SocketAddr::new(address.parse().unwrap(), 443));
        choose(addresses.collect(), allowed).map(|address| address.ip().to_string())
    }

    #[test]
    fn only_a_public_address_is_chosen() {
        assert_eq!(NOT_PUBLIC.len(), 22);
        let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.31.0.1 \
                       192.0.0.192 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 \
                       64:ff9b::a00:1 2001::1 2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        assert_eq!(chosen(private, &[]), None);
        for public in ["9.255.255.255", "11.0.0.0", "100.128.0.0", "172.32.0.0", "223.255.255.255", "2600::1"] {
            assert_eq!(chosen(&format!("{private} {public}"), &[]).as_deref(), Some(public));
        }
        assert_eq!(chosen("2600::1 11.0.0.0", &[]).unwrap(), "11.0.0.0");
        assert_eq!(chosen(private, &["172.31.0.0/16".parse().unwrap()]).unwrap(), "172.31.0.1");
    }

    #[test]
    fn a_document_s_url_is_plain_https_with_a_path() {
        assert!(document_url("https://app.example:8443/client.json?v=1").is_ok());
        let wrong = "http://app.example/c https://app.example https://app.example/ https://app.example/a/../c \
                     https://app.example/c#x https://ann@app.example/c https://0x7f.1/c";
        for id in wrong.split(' ') {
            assert!(document_url(id).is_err(), "{id}");
        }
    }

    #[test]
    fn a_document_is_remembered_as_long_as_it_says_within_a_bound() {
        let seconds = ["", "public, Max-Age=60", "max-age=60, no-store", "max-age=999999"].map(|it| ttl(it).as_secs());
        assert_eq!(seconds, [300, 60, 0, 3600]);
    }
}
