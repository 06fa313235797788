//! The functions that expressions can call. `f(a, b)` and `a.f(b)` are the same call.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, TimeDelta, Timelike};
use rust_decimal::Decimal;
use url::Url;

use super::value::{OUT_OF_RANGE, Outcome, Val, settle};
use crate::policy::path;
use crate::policy::sql::Sql;
use crate::redact;
use crate::units::Span;
use crate::wire::strict;

type Run = for<'a> fn(&[Val<'a>]) -> Outcome<'a>;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    /// How many values it takes, checked when the expression is compiled.
    pub takes: RangeInclusive<usize>,
    /// Its work, as a multiple of reading its first value once.
    pub cost: usize,
    pub run: Run,
}

const fn plain(name: &'static str, takes: usize, run: Run) -> Function {
    Function { name, takes: takes..=takes, cost: 1, run }
}

const fn on_sql(name: &'static str, run: Run) -> Function {
    Function { name, takes: 1..=1, cost: 100, run }
}

const fn on_clock(name: &'static str, run: Run) -> Function {
    Function { name, takes: 1..=2, cost: 1, run }
}

pub(super) static ALL: &[Function] = &[
    plain("contains", 2, |v| Ok(Val::Bool(v[0].text()?.contains(v[1].text()?)))),
    plain("startsWith", 2, |v| Ok(Val::Bool(v[0].text()?.starts_with(v[1].text()?)))),
    plain("endsWith", 2, |v| Ok(Val::Bool(v[0].text()?.ends_with(v[1].text()?)))),
    plain("lowerAscii", 1, |v| Ok(Val::Text(v[0].text()?.to_ascii_lowercase().into()))),
    plain("upperAscii", 1, |v| Ok(Val::Text(v[0].text()?.to_ascii_uppercase().into()))),
    plain("trim", 1, |v| Ok(Val::Text(v[0].text()?.trim().to_owned().into()))),
    Function { cost: 32, ..plain("split", 2, |v| Ok(Val::texts(v[0].text()?.split(v[1].text()?).map(str::to_owned)))) },
    plain("string", 1, |v| {
        v[0].to_text().map_or_else(|| v[0].wanted("a string or a number"), |text| Ok(Val::Text(text.into())))
    }),
    plain("double", 1, |v| number(&v[0]).map(Val::Number)),
    plain("int", 1, |v| Ok(Val::Number(number(&v[0])?.trunc()))),
    plain("sum", 1, |v| sum(&v[0])),
    plain("timestamp", 1, |v| timestamp(v[0].text()?)),
    plain("duration", 1, |v| duration(v[0].text()?)),
    on_clock("getFullYear", |v| Ok(Val::Number(local(v)?.year().into()))),
    on_clock("getMonth", |v| Ok(Val::Number(local(v)?.month0().into()))),
    on_clock("getDate", |v| Ok(Val::Number(local(v)?.day().into()))),
    on_clock("getDayOfWeek", |v| Ok(Val::Number(local(v)?.weekday().num_days_from_sunday().into()))),
    on_clock("getHours", |v| Ok(Val::Number(local(v)?.hour().into()))),
    on_clock("getMinutes", |v| Ok(Val::Number(local(v)?.minute().into()))),
    Function {
        cost: 8,
        ..plain("path_inside", 2, |v| path::is_inside(v[0].text()?, &v[1].one_or_more_texts()?).map(Val::Bool))
    },
    Function { cost: 2, ..plain("any_path_inside", 2, any_path_inside) },
    plain("url_host", 1, |v| Ok(Val::Text(host(&url(v[0].text()?)?)?.into()))),
    plain("url_scheme", 1, |v| Ok(Val::Text(url(v[0].text()?)?.scheme().to_owned().into()))),
    plain("host_in", 2, |v| host_in(&bare_host(v[0].text()?)?, &v[1].one_or_more_texts()?).map(Val::Bool)),
    plain("host_is_private", 1, |v| Ok(Val::Bool(is_private(&bare_host(v[0].text()?)?)))),
    on_sql("sql_kind", |v| Ok(Val::Text(Sql::read(v[0].text()?)?.kind()?.into()))),
    on_sql("sql_kinds", |v| Ok(Val::texts(Sql::read(v[0].text()?)?.kinds))),
    on_sql("sql_tables", |v| Ok(Val::texts(Sql::read(v[0].text()?)?.tables))),
    on_sql("sql_statements", |v| Ok(Val::Number(Sql::read(v[0].text()?)?.statements.into()))),
    on_sql("sql_unbounded", |v| Ok(Val::Bool(Sql::read(v[0].text()?)?.unbounded))),
    plain("is_exact", 1, |v| is_exact(&v[0]).map(Val::Bool)),
    plain("has_secret", 1, |v| Ok(Val::Bool(any_text(&v[0], &redact::has_secret)))),
];

fn number(value: &Val<'_>) -> Result<Decimal, String> {
    match value {
        Val::Text(text) => Decimal::from_str_exact(text).map_err(|_| "the string is not a plain number".into()),
        other => other.number(),
    }
}

/// A negative item could hide a large one from a budget.
fn sum<'a>(list: &Val<'a>) -> Outcome<'a> {
    let total = list.items()?.iter().try_fold(Decimal::ZERO, |total, item| match item?.number()? {
        item if item < Decimal::ZERO => Err("an item is negative".to_owned()),
        item => total.checked_add(item).ok_or_else(|| OUT_OF_RANGE.to_owned()),
    });
    total.map(Val::Number)
}

fn timestamp<'a>(text: &str) -> Outcome<'a> {
    let time =
        DateTime::parse_from_rfc3339(text).map_err(|_| "the string is not a time such as 2027-01-31T09:00:00Z")?;
    Ok(Val::Time(time.to_utc()))
}

fn duration<'a>(text: &str) -> Outcome<'a> {
    let span = text.parse::<Span>().ok().and_then(|span| TimeDelta::from_std(span.0).ok());
    span.map(Val::Duration).ok_or_else(|| "the string is not a duration such as 90s or 24h".into())
}

/// The wall clock in UTC, or in the zone or offset given second.
fn local(values: &[Val<'_>]) -> Result<NaiveDateTime, String> {
    let Val::Time(time) = &values[0] else { return values[0].wanted("a timestamp") };
    let Some(zone) = values.get(1).map(Val::text).transpose()? else { return Ok(time.naive_utc()) };
    let offset = zone.parse().ok().or_else(|| {
        let zone = jiff::tz::TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown())?;
        FixedOffset::east_opt(zone.to_offset(jiff::Timestamp::from_second(time.timestamp()).ok()?).seconds())
    });
    let offset = offset.ok_or("the time zone is not a name such as Europe/Paris or an offset such as +02:00")?;
    time.naive_utc().checked_add_offset(offset).ok_or_else(|| OUT_OF_RANGE.into())
}

fn any_path_inside<'a>(values: &[Val<'a>]) -> Outcome<'a> {
    let folders = path::Folders::new(&values[1].one_or_more_texts()?);
    // Some servers open a list or an object that was sent as a string.
    let opened = |text: &str| {
        let inner = text.trim_start().starts_with(['[', '{']).then(|| strict::value(text).ok()).flatten();
        inner.is_some_and(|inner| Val::of(&inner).is_ok_and(|inner| any_text(&inner, &|text| folders.may_hold(text))))
    };
    Ok(Val::Bool(any_text(&values[0], &|text| folders.may_hold(text) || opened(text))))
}

/// Whether any string or key, at any depth, passes the test.
fn any_text(value: &Val<'_>, test: &dyn Fn(&str) -> bool) -> bool {
    let within = |inner: Outcome<'_>| inner.is_ok_and(|inner| any_text(&inner, test));
    match value {
        Val::Text(text) => test(text),
        Val::List(items) => items.iter().any(within),
        Val::Object(members) => members.iter().any(|(key, inner)| test(key) || within(Val::of(inner))),
        _ => false,
    }
}

/// Refuses what parsers disagree on: `https://good.example\@evil.example` has either host, depending on who reads it.
fn url(text: &str) -> Result<Url, String> {
    let before_query = text.split(['?', '#']).next().unwrap_or(text);
    let authority = before_query.split_once("://").map_or("", |(_, rest)| rest.split('/').next().unwrap_or(rest));
    let url = Url::parse(text).map_err(|_| "the string is not a whole URL, such as https://example.com/page")?;
    let unclear = text.contains(char::is_control)
        || before_query.contains('\\')
        || authority.contains(' ')
        || authority.matches('@').count() > 1
        || (url.has_host() && authority.is_empty());
    if unclear { Err("the URL could be read in more than one way; write it plainly".into()) } else { Ok(url) }
}

fn host(url: &Url) -> Result<String, String> {
    bare_host(url.host_str().ok_or("the URL has no host")?)
}

/// Lower case, with no final dot or brackets, and with an address such as `0x7f.1` in its usual form.
fn bare_host(text: &str) -> Result<String, String> {
    let host = text.parse::<IpAddr>().map(|address| address.to_canonical().to_string()).or_else(|_| {
        url::Host::parse(text).map(|host| match host {
            url::Host::Ipv6(address) => address.to_canonical().to_string(),
            other => other.to_string().trim_end_matches('.').to_owned(),
        })
    });
    host.map_err(|_| "the string is not a host name; for a URL, use url_host() first".into())
}

/// A domain that no host could equal is an error, or a deny rule that names it would never match.
fn host_in(host: &str, domains: &[String]) -> Result<bool, String> {
    let within = |domain: &String| match bare_host(domain) {
        Ok(domain) if !domain.contains('*') && !domain.starts_with('.') => {
            Ok(host.strip_suffix(&domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.')))
        }
        _ => Err("the rule must give each domain as in example.com, which covers its subdomains".to_owned()),
    };
    settle(domains.iter().map(within), true)
}

fn is_private(host: &str) -> bool {
    match host.parse() {
        Ok(IpAddr::V4(ip)) => {
            let shared = ip.octets()[0] == 100 && ip.octets()[1] & 0xc0 == 64;
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.octets()[0] == 0 || shared
        }
        Ok(IpAddr::V6(ip)) => {
            ip.is_loopback() || ip.is_unspecified() || ip.is_unique_local() || ip.is_unicast_link_local()
        }
        Err(_) => {
            !host.contains('.')
                || [".localhost", ".local", ".internal", ".home.arpa"].iter().any(|end| host.ends_with(end))
        }
    }
}

/// Whether a value names particular things: it is not empty, a wildcard, a flag or a list in disguise.
fn is_exact(value: &Val<'_>) -> Result<bool, String> {
    Ok(match value {
        Val::Number(number) => *number >= Decimal::ZERO,
        Val::Text(text) => {
            let text = text.trim();
            text.contains(char::is_alphanumeric)
                && !text.starts_with('-')
                && !text.contains(|c: char| "*%?,;[]{}|".contains(c) || c.is_control())
                && !["all", "any", "_all", "null", "none", "undefined"]
                    .iter()
                    .any(|word| text.eq_ignore_ascii_case(word))
        }
        Val::List(items) => {
            items.len() > 0 && items.iter().try_fold(true, |all, item| Ok::<_, String>(all && is_exact(&item?)?))?
        }
        Val::Null | Val::Absent => false,
        other => return other.wanted("an identifier"),
    })
}
