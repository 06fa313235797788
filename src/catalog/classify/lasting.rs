//! Signs that a change with a mild verb lasts all the same. A wrong one costs a question, and a missed one a loss.

use super::clues;
use crate::catalog::Tool;
use crate::catalog::name::Name;
use crate::catalog::vocabulary::{self, Verb};
use crate::catalog::words::{self, among, stem_among};
use crate::text;

/// Things that run, serve traffic or hold money. Nearly any change to one takes effect at once, or is billed.
const LIVE: &str = "service function lambda cluster instance server machine vm pod deployment volume disk network vpc
    subnet dns ssl tls certificate tunnel traffic cron automation workflow pipeline production flag ssh door
    wallet fund money cart transaction payment subscription license billing coupon";

/// Making one of these is billed, opens an account or publishes.
const PROVISIONED: &str = "database bucket app application site website stack environment user account tenant
    article poll alert checkout recipient";

/// Things whose edits are small, and are made again as easily.
const SMALL: &str = "task subtask todo status state label tag title name preference property setting";

/// Arguments that guard a change, reach people, carry a secret or run code later.
const GRAVE_ARGUMENTS: &str = "confirm confirmation cc phone password role permission cron runtime dockerfile";

/// Starts of words, and phrases, with which a description tells of something that lasts.
const ADMISSIONS: [&str; 24] = [
    " publish",
    " deploy",
    " provision",
    " delet",
    " replac",
    " wip",
    " eras",
    " discard",
    " sends ",
    " notif",
    " execut",
    " grant",
    " invit",
    " access to",
    " paid ",
    " credits",
    " billed",
    " billing",
    " production",
    " the internet",
    " public ",
    " in place",
    " in-place",
    " remote repo",
];

/// The reason to take a tool that would be a `write` for irreversible. `description` is in lower case.
pub(super) fn sign(tool: &Tool, name: &Name, description: &str) -> Option<String> {
    let names = |list: &str| name.words.iter().find(|word| stem_among(word, list));
    let arguments: Vec<_> = tool.arguments().names().take(100).filter_map(|name| words::split(name).pop()).collect();
    let takes = |list: &str| arguments.iter().find(|word| stem_among(word, list));
    let (word, verb) = name.verb().map_or(("", None), |(at, verb)| (name.words[at].as_str(), Some(verb)));

    // The thing that a name ends in is what changes: `create_payment_link` makes a link.
    let object = name.words.iter().rfind(|other| *other != word).filter(|_| names("draft").is_none());
    let is_live =
        |object: &&String| stem_among(object, LIVE) || verb == Some(Verb::Creates) && stem_among(object, PROVISIONED);
    if let Some(object) = object.filter(is_live).or_else(|| names("dns production wallet")) {
        return Some(format!("it changes `{object}`, which may be running or billed"));
    }
    let opening = Name::first_words(description);
    let is_small = |word: &String| stem_among(word, SMALL) || stem_among(word, vocabulary::TRACKED);
    // "Create or update a note" replaces one too, whatever the name says.
    let joined = opening.windows(2).take(3).filter(|pair| among(&pair[0], "and or")).map(|pair| pair[1].as_str());
    let replaces = |word: &&str| {
        stem_among(word, "update edit modify change patch upsert amend configure")
            || stem_among(word, "set") && takes("value content").is_some()
    };
    if let Some(word) = [word].into_iter().chain(opening.first().map(String::as_str)).chain(joined).find(replaces)
        && !name.words.iter().chain(opening.iter().take(4)).any(is_small)
    {
        return Some(format!("it says `{word}`, so what was there is replaced"));
    }
    if among(word, "schedule register subscribe unsubscribe") {
        return Some(format!("the name says `{word}`, so others will act on it"));
    }
    // Tools that only work something out have these verbs too, with examples of every kind in their descriptions.
    if among(word, "generate convert") && !clues::admits(description, " credits") {
        return None;
    }
    if word == "upload" && takes("path").is_some() {
        return Some("it sends a local file away".into());
    }
    if let Some(argument) = takes(GRAVE_ARGUMENTS) {
        return Some(format!("it changes something, and takes `{argument}`"));
    }
    let start = text::head(description, 300);
    let admitted = ADMISSIONS.iter().find(|phrase| clues::admits(start, phrase))?;
    let said = start.split_once(admitted).map_or("", |(_, rest)| rest).split(|c: char| !c.is_alphabetic()).next();
    let ending = said.filter(|_| !admitted.ends_with(' ')).unwrap_or_default();
    Some(format!("it changes something, and the description says `{}{}`", admitted.trim(), text::clip(ending, 20)))
}
