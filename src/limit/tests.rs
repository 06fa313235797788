use std::num::NonZeroU32;
use std::time::Duration;

use chrono::{SubsecRound, Utc};
use futures_util::future::join_all;

use super::ledger::Request;
use super::scopes::Scopes;
use super::*;
use crate::policy::{Charge, OverBudget};
use crate::store::testing::{eventually, minutes, on_each_engine};

fn count(n: u32) -> NonZeroU32 {
    NonZeroU32::new(n).unwrap()
}

fn charge(rule: &str, amount: &str, max: &str) -> Charge {
    let (amount, max) = (amount.parse().unwrap(), max.parse().unwrap());
    let (rule, scope) = (rule.into(), "key=a".into());
    Charge { rule, scope, amount, max, window: minutes(60), over: OverBudget::Deny, message: None }
}

#[tokio::test]
async fn a_rate_is_kept_until_its_limit_changes() {
    let (limiter, rate) = (Limiter::default(), "1/h".parse().unwrap());
    for _ in 0..2 {
        limiter.rate(Space::Calls, "a", rate, count(2)).await.unwrap();
    }
    let Err(Barred::Over(wait)) = limiter.rate(Space::Calls, "a", rate, count(2)).await else { panic!() };
    assert!(wait > minutes(59) && wait <= minutes(60), "{wait:?}");
    // Enough other scopes to be tidied several times over.
    for n in 0..5000 {
        limiter.rate(Space::Calls, &n.to_string(), "1000000/s".parse().unwrap(), count(1)).await.unwrap();
    }
    limiter.rate(Space::Calls, "a", rate, count(2)).await.unwrap_err();
    limiter.rate(Space::Rules, "a", rate, count(2)).await.unwrap();
    limiter.rate(Space::Calls, "a", rate, count(3)).await.unwrap();
    limiter.rate(Space::Calls, "extreme", "1/5000w".parse().unwrap(), NonZeroU32::MAX).await.unwrap();
}

#[test]
fn a_permit_is_given_back_on_drop() {
    let limiter = Limiter::default();
    let enter = || limiter.enter(Space::Holds, "a", count(2));
    let (first, _second) = (enter().unwrap(), enter().unwrap());
    assert_eq!(enter().unwrap_err(), Barred::Over(()));
    drop(first);
    assert!(enter().is_ok());
}

#[test]
fn a_full_map_refuses_new_scopes_and_forgets_none_in_use() {
    let scopes = Scopes::<usize>::new(|_| false);
    let state = |n: usize| scopes.with(&n.to_string(), |_| true, || n, |state| *state);
    assert!((0..MAX_SCOPES).all(|n| state(n).is_some()));
    assert_eq!((state(MAX_SCOPES), state(7)), (None, Some(7)));
}

#[tokio::test]
async fn a_full_table_is_told_apart_from_a_limit_that_is_reached() {
    let (limiter, rate) = (Limiter::default(), "1/h".parse().unwrap());
    let take = async |n: usize| limiter.rate(Space::Rules, &n.to_string(), rate, count(1)).await;
    let enter = |n: usize| limiter.enter(Space::Rules, &n.to_string(), count(1));
    let mut permits = Vec::new();
    for n in 0..MAX_SCOPES {
        take(n).await.unwrap();
        permits.push(enter(n).unwrap());
    }
    assert!(matches!((take(0).await, take(MAX_SCOPES).await), (Err(Barred::Over(_)), Err(Barred::NoRoom))));
    assert_eq!((enter(0).unwrap_err(), enter(MAX_SCOPES).unwrap_err()), (Barred::Over(()), Barred::NoRoom));
}

#[tokio::test]
async fn without_an_answer_from_redis_a_rate_is_kept_locally() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let limiter = Limiter::shared(&format!("redis://{}", silent.local_addr().unwrap())).unwrap();
    let call = async || limiter.rate(Space::Calls, "a", "1/h".parse().unwrap(), count(1)).await.is_ok();
    assert_eq!((call().await, call().await, limiter.is_degraded()), (true, false, true));
}

#[tokio::test]
async fn racing_calls_take_exactly_the_budget() {
    on_each_engine(async |site| {
        let (budgets, now) = ([Budgets::new(&site.open().await), Budgets::new(&site.open().await)], Utc::now());
        let (a, b) = (charge("a", "10", "100"), charge("b", "1", "1000"));
        let orders = [[a.clone(), b.clone()], [b, a]];
        let taken = join_all((0..40).map(|n| budgets[n % 2].reserve(&orders[n / 2 % 2], now, &[]))).await;
        assert_eq!(taken.into_iter().filter(|taken| taken.as_ref().unwrap().is_ok()).count(), 10);
        let used: Vec<_> = budgets[0].usage(now).await.unwrap().iter().map(|usage| usage.used.to_string()).collect();
        assert_eq!(used, ["100", "10"]);
    })
    .await;
}

#[tokio::test]
async fn the_window_slides_and_sums_are_exact() {
    on_each_engine(async |site| {
        let (store, start) = (site.open().await, Utc::now().trunc_subsecs(6));
        let (budgets, at) = (Budgets::new(&store), |minute| start + minutes(minute));
        let take =
            async |amount, minute| budgets.reserve(&[charge("r", amount, "0.3")], at(minute), &[]).await.unwrap();
        take("0.1", 0).await.unwrap();
        take("0.1", 10).await.unwrap();
        assert!(budgets.peek(&[charge("r", "0.1", "0.3")], at(20)).await.unwrap().is_empty());
        let third = take("0.1", 20).await.unwrap();
        let over = take("0.15", 30).await.unwrap_err().remove(0);
        assert_eq!((over.used.to_string(), over.left.to_string()), ("0.3".into(), "0".into()));
        assert_eq!(over.returns, Some(at(70)));
        assert_eq!(take("0.31", 30).await.unwrap_err()[0].returns, None);
        assert_eq!(budgets.usage(at(60)).await.unwrap()[0].used.to_string(), "0.2");
        take("0.15", 69).await.unwrap_err();
        take("0.15", 70).await.unwrap();
        budgets.refund(third).await.unwrap();
        take("0.15", 71).await.unwrap();
        budgets.reserve(&[charge("r", "5", "0.3")], at(72), &["r".into()]).await.unwrap().unwrap();
        assert_eq!(budgets.usage(at(72)).await.unwrap()[0].used.to_string(), "5.3");
        store.sweep(at(140)).await.unwrap();
        assert!(store.read("SELECT name FROM tallies", crate::store::args![]).await.unwrap().is_empty());
    })
    .await;
}

#[tokio::test]
async fn requests_that_share_a_transaction_are_answered_as_if_in_turn() {
    on_each_engine(async |site| {
        let (store, start) = (site.open().await, Utc::now().trunc_subsecs(6));
        let (budgets, mut rng) = (Budgets::new(&store), fastrand::Rng::with_seed(1));
        let request = |rng: &mut fastrand::Rng, rule: &str| {
            let mut charges = [charge("", &rng.u8(..12).to_string(), "60"), charge("", &rng.u8(..9).to_string(), "7")];
            (charges[0].rule, charges[1].rule) = (format!("{rule} all"), format!("{rule} each"));
            charges[1].scope = rng.u8(..12).to_string();
            if rng.u8(..4) == 0 { Request::looking(&charges, start) } else { Request::taking(&charges, start, &[]) }
        };
        let mut twin = rng.clone();
        let together: Vec<_> = (0..40).map(|_| request(&mut rng, "together")).collect();
        let together = ledger::settle(store.write().await.unwrap(), &together).await.unwrap();
        for answer in together {
            let alone = ledger::settle(store.write().await.unwrap(), &[request(&mut twin, "alone")]).await.unwrap();
            let [alone, answer] = [&alone[0], &answer].map(|answer| {
                let overs = answer.as_ref().unwrap().as_ref().err().into_iter().flatten();
                overs.map(|over| (over.max, over.used, over.returns)).collect::<std::collections::BTreeSet<_>>()
            });
            assert_eq!(answer, alone);
        }
        let used: Vec<_> = budgets.usage(start).await.unwrap().into_iter().map(|it| (it.scope, it.used)).collect();
        assert_eq!(used[..used.len() / 2], used[used.len() / 2..]);
        store.sweep(start + minutes(70)).await.unwrap();
        assert!(store.read("SELECT name FROM tallies", crate::store::args![]).await.unwrap().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_rule_with_too_many_budgets_refuses_only_new_ones() {
    on_each_engine(async |site| {
        let (store, now) = (site.open().await, Utc::now());
        let mut tx = store.write().await.unwrap();
        tx.tally(&crate::store::Tally::name("budgets", "r"), ledger::MAX_SCOPES - 1, 0).await.unwrap();
        let requests = [("a", "20"), ("b", "1"), ("c", "1"), ("b", "1")].map(|(scope, amount)| {
            Request::taking(&[Charge { scope: scope.into(), ..charge("r", amount, "10") }], now, &[])
        });
        let answers = ledger::settle(tx, &requests).await.unwrap();
        assert!(matches!(answers[..], [Ok(Err(_)), Ok(Ok(_)), Err(crate::store::Error::Full(_)), Ok(Ok(_))]));
    })
    .await;
}

#[tokio::test]
async fn charges_wait_in_a_bounded_queue() {
    on_each_engine(async |site| {
        let (store, queue) = (site.open().await, std::sync::Arc::<queue::Queue>::default());
        let ask = |_| queue.ask(&store, Request::taking(&[charge("r", "1", "1000000")], Utc::now(), &[]));
        let mut answers = join_all((0..=queue::MAX_WAITING).map(ask).collect::<Vec<_>>()).await;
        assert!(answers.pop().unwrap().unwrap_err().to_string().contains("overloaded"));
        assert!(answers.iter().all(|answer| matches!(answer, Ok(Ok(_)))));
    })
    .await;
}

#[tokio::test]
async fn a_reservation_that_nobody_waits_for_is_given_back() {
    on_each_engine(async |site| {
        let (store, now, whole) = (site.open().await, Utc::now(), [charge("r", "1", "1")]);
        let budgets = Budgets::new(&store);
        assert!(futures_util::FutureExt::now_or_never(budgets.reserve(&whole, now, &[])).is_none());
        eventually(async || store.read("SELECT id FROM budgets", crate::store::args![]).await.unwrap().len() == 1)
            .await;
        eventually(async || budgets.peek(&whole, now).await.unwrap().is_empty()).await;
    })
    .await;
}

#[tokio::test]
async fn freezes_that_cannot_be_read_stop_calls() {
    on_each_engine(async |site| {
        let store = site.open().await;
        let freezes = Freezes::start(&store).await.unwrap();
        store.run("DROP TABLE revisions", crate::store::args![]).await.unwrap();
        tokio::time::sleep(SEEN_WITHIN + Duration::from_millis(10)).await;
        assert!(matches!(freezes.check(&crate::principal::Caller::agent("a"), "app").await, Err(Stopped::Unknown(_))));
    })
    .await;
}
