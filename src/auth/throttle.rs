//! Slowing down an address that keeps failing to authenticate.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};

/// 20 failures at once, then one a second.
const FAILURES: Quota = Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::MIN.saturating_add(19));
const MAX_ADDRESSES: usize = 50_000;

/// Counts failures only, and is asked only after one, so it can't lock out a valid key.
pub struct Throttle {
    addresses: DefaultKeyedRateLimiter<IpAddr>,
    /// While the map is full, every address shares one allowance.
    overflow: DefaultDirectRateLimiter,
    tidying: DefaultDirectRateLimiter,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            addresses: RateLimiter::keyed(FAILURES),
            overflow: RateLimiter::direct(FAILURES),
            tidying: RateLimiter::direct(Quota::per_second(NonZeroU32::MIN)),
        }
    }
}

impl Throttle {
    /// Counts a failure. `Err` says that the address has had too many, and how long it should wait.
    pub fn failed(&self, address: IpAddr) -> Result<(), Duration> {
        if self.tidying.check().is_ok() {
            self.addresses.retain_recent();
        }
        let checked = match self.addresses.len() < MAX_ADDRESSES {
            true => self.addresses.check_key(&network(address)),
            false => self.overflow.check(),
        };
        checked.map_err(|until| until.wait_time_from(self.addresses.clock().now()))
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_past_the_limit_share_one_allowance() {
        // So slow that no address is forgotten while the test runs.
        let once = Quota::per_hour(NonZeroU32::MIN);
        let throttle = Throttle {
            addresses: RateLimiter::keyed(once),
            overflow: RateLimiter::direct(once),
            ..Throttle::default()
        };
        let passes = |n: usize| throttle.failed(std::net::Ipv4Addr::from_bits(n as u32).into()).is_ok();
        assert!((0..MAX_ADDRESSES).all(passes));
        assert_eq!([MAX_ADDRESSES, MAX_ADDRESSES + 1].map(passes), [true, false]);
        assert_eq!(throttle.addresses.len(), MAX_ADDRESSES);
    }
}
