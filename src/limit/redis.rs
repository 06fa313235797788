//! Rates that replicas share: governor's algorithm as one script, on the Redis server's clock.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::Quota;
use parking_lot::Mutex;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, RedisResult, Script};
use tokio::sync::oneshot;

use super::Space;

/// The most that Redis may add to a request.
const TIMEOUT: Duration = Duration::from_millis(500);
/// While Redis is down, one request in this long tries it.
const RETRY: Duration = Duration::from_secs(1);

/// The key holds the moment when the bucket is full again. Times are microseconds. The answer is how many of the
/// requests are let in, and the wait for the others.
const SCRIPT: &str = "
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local period, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local full = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now)
local granted = math.max(math.min(math.floor(burst - (full - now) / period), tonumber(ARGV[3])), 0)
if granted > 0 then
  full = full + period * granted
  redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', string.format('%.0f', (full - now) / 1000 + 1))
end
return {granted, math.max(full - now - period * (burst - 1), 1)}
";

pub(super) struct Redis {
    connection: ConnectionManager,
    script: Script,
    /// While it is down: when it was last tried.
    down: Mutex<Option<Instant>>,
    /// By key: the requests of this turn of the scheduler, which share one run of the script.
    gathered: Mutex<HashMap<String, Vec<Reply>>>,
}

type Reply = oneshot::Sender<Result<(), Duration>>;

impl Redis {
    pub fn new(url: &str) -> RedisResult<Self> {
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(4 * TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let connection = ConnectionManager::new_lazy_with_config(Client::open(url)?, config)?;
        Ok(Self { connection, script: Script::new(SCRIPT), down: Mutex::default(), gathered: Mutex::default() })
    }

    pub fn is_down(&self) -> bool {
        self.down.lock().is_some()
    }

    /// `None` if Redis gives no answer.
    pub async fn rate(self: &Arc<Self>, space: Space, scope: &str, quota: Quota) -> Option<Result<(), Duration>> {
        if let Some(tried) = self.down.lock().as_mut() {
            if tried.elapsed() < RETRY {
                return None;
            }
            *tried = Instant::now();
        }
        let (period, burst) = (quota.replenish_interval().as_micros().max(1) as u64, quota.burst_size().get());
        let key = format!("tidegate:rate:{}:{period}:{burst}:{scope}", space as u8);
        let (reply, answer) = oneshot::channel();
        let first = match self.gathered.lock().entry(key) {
            Entry::Occupied(mut others) => {
                others.get_mut().push(reply);
                None
            }
            Entry::Vacant(none) => Some(none.insert_entry(vec![reply]).key().clone()),
        };
        if let Some(key) = first {
            tokio::spawn(self.clone().ask(key, period, burst));
        }
        answer.await.ok()
    }

    /// Answers those gathered under `key`, or drops their replies.
    async fn ask(self: Arc<Self>, key: String, period: u64, burst: u32) {
        tokio::task::yield_now().await;
        let replies = self.gathered.lock().remove(&key).unwrap_or_default();
        let mut call = self.script.key(key);
        call.arg(period).arg(burst).arg(replies.len());
        let mut connection = self.connection.clone();
        let cause = match tokio::time::timeout(TIMEOUT, call.invoke_async::<(usize, u64)>(&mut connection)).await {
            Ok(Ok((granted, wait))) => {
                if self.down.lock().take().is_some() {
                    tracing::info!("Redis is back, and rate limits are shared again");
                }
                for (place, reply) in replies.into_iter().enumerate() {
                    let _ = reply.send(if place < granted { Ok(()) } else { Err(Duration::from_micros(wait)) });
                }
                return;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {TIMEOUT:?}"),
        };
        if self.down.lock().replace(Instant::now()).is_none() {
            tracing::warn!(cause, "Redis is unavailable, so rate limits are per replica until it is back");
        }
    }
}
