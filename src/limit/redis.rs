//! Rates that replicas share: governor's algorithm as one script, on the Redis server's clock.

use std::time::{Duration, Instant};

use governor::Quota;
use parking_lot::Mutex;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, RedisResult, Script};

use super::Space;

/// The most that Redis may add to a request.
const TIMEOUT: Duration = Duration::from_millis(500);
/// While Redis is down, one request in this long tries it.
const RETRY: Duration = Duration::from_secs(1);

/// The key holds the moment when the bucket is full again. Times are microseconds; the answer is the wait.
const SCRIPT: &str = "
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local period, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local full = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now)
local wait = full - period * (burst - 1) - now
if wait > 0 then return wait end
full = full + period
redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', string.format('%.0f', (full - now) / 1000 + 1))
return 0
";

pub(super) struct Redis {
    connection: ConnectionManager,
    script: Script,
    /// While it is down: when it was last tried.
    down: Mutex<Option<Instant>>,
}

impl Redis {
    pub fn new(url: &str) -> RedisResult<Self> {
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(4 * TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let connection = ConnectionManager::new_lazy_with_config(Client::open(url)?, config)?;
        Ok(Self { connection, script: Script::new(SCRIPT), down: Mutex::new(None) })
    }

    pub fn is_down(&self) -> bool {
        self.down.lock().is_some()
    }

    /// `None` if Redis gives no answer.
    pub async fn rate(&self, space: Space, scope: &str, quota: Quota) -> Option<Result<(), Duration>> {
        if let Some(tried) = self.down.lock().as_mut() {
            if tried.elapsed() < RETRY {
                return None;
            }
            *tried = Instant::now();
        }
        let (period, burst) = (quota.replenish_interval().as_micros().max(1) as u64, quota.burst_size().get());
        let mut call = self.script.key(format!("tidegate:rate:{}:{period}:{burst}:{scope}", space as u8));
        call.arg(period).arg(burst);
        let answer = tokio::time::timeout(TIMEOUT, call.invoke_async::<u64>(&mut self.connection.clone())).await;
        let cause = match answer {
            Ok(Ok(wait)) => {
                if self.down.lock().take().is_some() {
                    tracing::info!("Redis is back, and rate limits are shared again");
                }
                return Some(if wait == 0 { Ok(()) } else { Err(Duration::from_micros(wait)) });
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {TIMEOUT:?}"),
        };
        if self.down.lock().replace(Instant::now()).is_none() {
            tracing::warn!(cause, "Redis is unavailable, so rate limits are per replica until it is back");
        }
        None
    }
}
