//! Weaker evidence, for a tool with no well-known verb. It counts only while nothing in the definition sounds grave.

use super::languages;
use crate::catalog::name::{Finding, Name};
use crate::catalog::vocabulary::{self, Verb, verb};
use crate::catalog::words::{self, among, stem_among};
use crate::catalog::{Class, Tool};
use crate::text;

/// Verbs that nearly always only read or work something out.
const READS: &str = "provide give display ask answer rank score classify categorize predict forecast assess audit
    review examine investigate diagnose trace track monitor probe hunt seek choose pick sample recall obtain access
    query match decode encode hash tokenize chunk normalize transcribe recognize interpret solve reason reflect
    brainstorm visualize enumerate surface reveal tell learn understand gather collect navigate traverse walk compile
    profile benchmark critique define multiply divide subtract sum round roll flip looksup lookups whois nslookup dig
    tabulate correlate outline consult expect assert thinking";

/// Verbs that make or rearrange something, and lose nothing.
const WRITES: &str =
    "format annotate organize reorganize split ingest index reindex complete populate optimize compress
    decompress zip unzip render draw paint plot export load setup prepare rate highlight crop trim cut fade blur mask
    loop mirror compose combine concatenate arrange align group ungroup unmerge unsave unhide hide like unlike favorite
    snapshot backup checkpoint cache embed scaffold design plan capture adjust enhance upscale beautify zoom play
    seek step go log memorize prioritize transform synthesize speak print indent";

/// Words that rule a guess out, beside the verbs that can't be undone.
const ALARMS: &str = "run trigger launch invoke manage control crud modify write mutate mint burn stake unstake bridge
    deposit bid vote spend donate tip fund lend borrow repay claim settle fire dial shut turn power abort ship authorize
    impersonate unlock expose post transfer refund charge purchase deploy push merge share invite grant upgrade trade
    swap reply broadcast redact squash flatten anonymize censor vacuum compact wipeout zap blank retire unwind";

/// Even a mild verb loses what one of these holds: `format_disk`, `trim_history`, `load_snapshot`.
const STORES: &str = "disk drive volume partition device filesystem database db history snapshot backup";

/// Arguments that narrow a search.
const SEARCHES: &str = "query q keyword limit offset page cursor sort ticker symbol latitude lat question";

/// Arguments that carry something to be stored or sent, or that guard a change.
const PAYLOADS: &str = "body payload message confirm confirmation force amount recipient password signature";

/// What a tool that only informs is often about. A change can be about these too.
const SUBJECTS: &str = "chart graph report calendar coordinate distance percentage average probability similarity
    sentiment syntax knowledge thought reasoning diagnostic overview estimate rating";

const ARTICLES: &str = "a an the all this that your one any every each some off out up down";

pub(super) fn guess(tool: &Tool, name: &Name, description: &str) -> Option<Finding> {
    if let Some((word, class)) = languages::verb(&name.words, description) {
        return Some((class, format!("the definition says `{word}`")));
    }
    let arguments: Vec<_> = tool.arguments().names().take(100).flat_map(words::split).collect();
    let takes = |list: &str| arguments.iter().find(|word| stem_among(word, list));
    let said = words::split(text::head(description, 300));
    if name.words.iter().any(|word| is_alarming(word)) || takes(PAYLOADS).is_some() {
        return None;
    }
    if sounds_grave(description) {
        // After a sentence that only reads, "use it to make plans" is advice. It is too little doubt to ask about.
        let (sentence, _) = description.split_once(['.', '\n'])?;
        let is_lasting = |word: &String| {
            words::stems(word).any(|stem| verb(&stem) >= Some(Verb::Edits) && stem != "use" || among(&stem, ALARMS))
                || stem_among(word, vocabulary::OUTWARD)
                || stem_among(word, vocabulary::ACCESS)
        };
        let is_mild = warning(description).is_none() && !said.iter().any(is_lasting);
        let (class, reason) = guess(tool, name, sentence).filter(|_| is_mild)?;
        return (class == Class::Read)
            .then(|| (Class::Write, format!("{reason}, and later tells of making something")));
    }
    let opening = Name::first_words(description);
    let lead = |list: &str| opening.first().into_iter().chain(&name.words).find(|word| stem_among(word, list));
    let names = |list: &str| name.words.iter().any(|word| stem_among(word, list));
    let is_outward = names(vocabulary::ACCESS) || names("recall") && names(vocabulary::MESSAGES);
    // With somewhere to put its output, a tool changes something.
    let least = if takes("output destination dest").is_some() { Class::Write } else { Class::Read };
    if let Some(word) = opening.first().filter(|word| stem_among(word, READS)).filter(|_| !is_outward) {
        return Some((least, format!("the description starts with `{word}`")));
    }
    if let Some(word) =
        lead(WRITES).filter(|word| !stem_among(word, vocabulary::REPORTS) || opening.first() == Some(word))
    {
        let loses = stem_among(word, "format trim cut load") && names(STORES);
        return (!is_outward && !loses && !names(vocabulary::OUTWARD))
            .then(|| (Class::Write, format!("the definition says `{word}`")));
    }
    if name.words.iter().any(|word| word == "test") && said.iter().any(|word| among(word, "connection connectivity")) {
        return Some((Class::Read, "it tests a connection".into()));
    }
    // In `Defrobnicate the logs` the first word is a verb, and an unknown one.
    if matches!(&opening[..], [first, second, ..] if first != "take" && among(second, ARTICLES)) {
        return None;
    }
    if let Some(last) = name.words.last().filter(|last| stem_among(last, vocabulary::REPORTS)) {
        return Some((least, format!("the name ends in `{last}`")));
    }
    if let Some(word) = opening.first().filter(|word| among(word, "what which who when where how why is are does")) {
        return Some((least, format!("the description asks `{word}`")));
    }
    let joins_a_read = |word: &&String| {
        let starts = ["get", "list", "search", "fetch"].iter().any(|verb| word.starts_with(verb));
        word.len() > 7 && (starts || ["search", "lookup", "info"].iter().any(|end| word.ends_with(end)))
    };
    if let Some(word) = name.words.iter().find(joins_a_read) {
        return Some((least, format!("the name says `{word}`")));
    }
    // In `short` with "Short stock" the shared word may be a verb. In "Air quality forecast" the name is a subject.
    let is_echoed = opening.first().is_some_and(|first| {
        !stem_among(first, vocabulary::REPORTS) && words::stems(first).any(|stem| name.words.contains(&stem))
    });
    let is_subject = name.words.len() > 1
        && opening.starts_with(&name.words)
        && opening.get(name.words.len()).is_some_and(|next| stem_among(next, vocabulary::REPORTS));
    if is_echoed && !is_subject && !is_noun_phrase(&opening) && lead(READS).is_none() {
        return None;
    }
    let subject = opening.iter().take(8).take_while(|word| !among(word, "to from into and"));
    if let Some(word) = subject.chain(&name.words).find(|word| stem_among(word, vocabulary::REPORTS)) {
        return Some((least, format!("it is described as `{word}`, and takes nothing to store or send")));
    }
    // A change takes a `query` or a `symbol` too, so the description must also sound like a read.
    let looks = |word: &&String| words::stems(word).any(|stem| stem != "return" && verb(&stem) == Some(Verb::Reads));
    let reports =
        |word: &String| looks(&word) || stem_among(word, "return result") || stem_among(word, vocabulary::REPORTS);
    if let Some(word) = takes(SEARCHES).filter(|_| is_noun_phrase(&opening) || said.iter().any(reports)) {
        return Some((least, format!("it takes `{word}` as a search does, and nothing to store or send")));
    }
    // Too little to call it a read, which a freeze would let through.
    let describes = opening.first().filter(|_| is_noun_phrase(&opening) && !names(vocabulary::OUTWARD));
    let works_out = |word: &&String| {
        stem_among(word, READS)
            || words::stems(word).any(|stem| stem != "return" && verb(&stem) == Some(Verb::Computes))
    };
    let informs = || {
        said.iter().find(|word| works_out(word) || stem_among(word, SUBJECTS) || stem_among(word, vocabulary::REPORTS))
    };
    let informs = informs().filter(|_| !names(vocabulary::OUTWARD));
    let word = lead(READS).or_else(|| said.iter().find(looks)).or(describes).or(informs).filter(|_| !is_outward)?;
    Some((Class::Write, format!("the definition says `{word}`, and nothing graver")))
}

/// Whether a sentence names what comes back, as "Passive DNS records" and "Folders of a workspace" do.
fn is_noun_phrase(sentence: &[String]) -> bool {
    const OPENERS: &str = "the all top full live real daily current best raw basic single recent given based";
    let [first, second, ..] = sentence else { return false };
    let ends = |endings: &str| first.len() > 4 && endings.split(' ').any(|ending| first.ends_with(ending));
    among(first, OPENERS)
        || ends("ed ive al ic ous est ary ible ilable tion ment ity ness ance ence")
        || ends("s") && among(second, "of for in from about by")
        || among(second, "of about")
        || sentence.windows(2).any(|pair| among(&pair[0], "and") && stem_among(&pair[1], "return"))
            && sentence.iter().any(|word| stem_among(word, "content list result"))
}

/// A grave thing that a description says the tool does besides, as in "Creates a room and notifies its guests".
pub(super) fn consequence(description: &str) -> Option<&'static str> {
    const GRAVE: &str = "send publish notify delete erase charge pay deploy trigger execute broadcast
        invite grant mint submit";
    let said = words::split(text::head(description, 400));
    let follows =
        said.windows(2).filter(|pair| among(&pair[0], "and then will also it this automatically immediately"));
    follows
        .flat_map(|pair| words::stems(&pair[1]))
        .find_map(|stem| GRAVE.split_ascii_whitespace().find(|verb| *verb == stem))
}

/// Whether the word at `at` is a noun, as in `sync_status` with "Check how far the sync is".
pub(super) fn names_a_report(name: &Name, at: usize, opening: &Name, description: &str) -> bool {
    let ends_in_report = name.words.last().is_some_and(|last| {
        stem_among(last, vocabulary::REPORTS) || verb(last).is_some_and(|verb| verb <= Verb::Computes)
    });
    let plainly_reads =
        opening.words.first().is_some_and(|first| among(first, "get list retrieve show search fetch read query"));
    let plainly_reads = plainly_reads && !opening.words.iter().skip(1).take(2).any(|word| among(word, "and or then"));
    let looks_later = name.words.get(at + 1).is_some_and(|next| verb(next) == Some(Verb::Reads));
    let is_noun =
        name.is_noun(at) && (ends_in_report || plainly_reads && (at > 0 || looks_later || name.words.len() == 1));
    let others_act = |word: &String| !name.words.contains(word) && is_alarming(word);
    is_noun && warning(description).is_none() && !opening.words.iter().any(others_act)
}

/// Whether the word at `at` may name what a read is about, as in `pdns_forward` with "Passive DNS records".
pub(super) fn may_be_a_subject(tool: &Tool, name: &Name, at: usize, description: &str) -> bool {
    let opening = Name::first_words(description);
    let reads = Name::opening(description).verb().is_some_and(|(_, verb)| verb <= Verb::Computes);
    let takes_payload =
        tool.arguments().names().take(100).flat_map(words::split).any(|word| stem_among(&word, PAYLOADS));
    name.is_noun(at)
        && (reads || at > 0 && is_noun_phrase(&opening) && !description.contains(&name.words[at]))
        && !name.words.iter().enumerate().any(|(other, word)| other != at && is_alarming(word))
        && !sounds_grave(description)
        && !takes_payload
}

/// A phrase with which a description admits to lasting effects, unless it denies them: "without overwriting".
pub(super) fn warning(description: &str) -> Option<&'static str> {
    vocabulary::WARNINGS.iter().copied().find(|phrase| admits(description, phrase))
}

/// Whether the description has the phrase, with no denial before it.
pub(super) fn admits(description: &str, phrase: &str) -> bool {
    let is_denied = |at: usize| {
        let before = description.get(..at).unwrap_or_default().split_whitespace().rev().take(2);
        before.into_iter().any(|word| among(word, "without not never no doesn't won't nor") || word.ends_with("non-"))
    };
    description.match_indices(phrase).any(|(at, _)| !is_denied(at))
}

fn sounds_grave(description: &str) -> bool {
    let said = words::split(text::head(description, 300));
    let first_sentence = words::split(text::head(description, 300).split('.').next().unwrap_or_default()).len();
    // After an article or a preposition such as `of`, a word like `transfer` is a noun.
    let may_be_verb = |at: usize| at == 0 || among(&said[at - 1], "and or then to will can it that which also tool");
    let is_grave = |(at, word): (usize, &String)| match words::stems(word).filter_map(|stem| verb(&stem)).max() {
        Some(Verb::Destroys) => !word.starts_with("accept") && (at < first_sentence || may_be_verb(at)),
        Some(Verb::Edits | Verb::Creates) => may_be_verb(at) && !word.starts_with("generate"),
        _ => may_be_verb(at) && words::stems(word).any(|stem| is_alarming(&stem)),
    };
    warning(description).is_some() || said.iter().enumerate().any(is_grave)
}

/// Whether a word in an address, a filter or a switch's name could ask for a change.
pub fn may_change(word: &str) -> bool {
    const USUAL: &str = "order type sort open select label tag commit email draft new link request record accept";
    verb(word).is_some_and(|verb| verb > Verb::Computes) && !among(word, USUAL)
}

fn is_alarming(word: &str) -> bool {
    among(word, ALARMS) || verb(word).is_some_and(|verb| verb >= Verb::Commits) && !among(word, vocabulary::ALSO_NOUNS)
}
