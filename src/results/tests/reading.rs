use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};

use super::*;
use crate::wire::tests::{spell, text, value};

async fn events(chunks: Vec<Bytes>, framing: Framing) -> Vec<Result<Event, ReadError>> {
    let (mut reader, mut events) = (reader(chunks, framing, &Spool::default()), Vec::new());
    while let Some(event) = reader.next().await {
        events.push(event);
    }
    events
}

fn data(event: &Event) -> Option<String> {
    event.message.clone().map(|message| String::from_utf8(join(message.into_chunks())).unwrap())
}

fn sse(rng: &mut Rng) -> String {
    let (end, mut stream) = (["\n", "\r\n", "\r"][rng.usize(..3)], String::new());
    for event in 0..rng.usize(1..5) {
        let size = if rng.u8(..30) == 0 { 300_000 } else { 200 };
        let value = json!([value(rng, 100), text(rng, size)]);
        let data = if rng.u8(..5) == 0 { String::new() } else { spell(rng, &value) };
        let mut lines: Vec<_> = data.split('\n').map(|line| format!("data: {line}")).collect();
        for field in [format!("id:{event}"), "event: message".into(), ": note".into(), "retry: 5".into()] {
            if rng.bool() {
                lines.insert(rng.usize(..=lines.len()), field);
            }
        }
        stream += &(lines.join(end) + end + end);
    }
    stream
}

#[tokio::test]
async fn events_are_read_as_sse_stream_reads_them_and_written_back_byte_for_byte() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let stream = sse(rng);
        let whole = stream::iter([Ok::<_, io::Error>(Bytes::from(stream.clone()))]);
        let theirs: Vec<_> = sse_stream::SseStream::from_bytes_stream(whole).map(Result::unwrap).collect().await;
        let theirs: Vec<_> = theirs.into_iter().map(|sse| (sse.id, sse.event, sse.data.unwrap())).collect();

        let (mut ours, mut written) = (Vec::new(), Vec::new());
        for event in events(split(rng, stream.as_bytes()), Framing::Sse).await.into_iter().map(Result::unwrap) {
            if event.frame.around().is_some() {
                let (id, name) = (event.frame.id().map(Into::into), event.frame.name().map(Into::into));
                ours.push((id, name, data(&event).unwrap_or_default()));
            }
            written.extend(join(event.into_sse(None)));
        }
        assert!(ours == theirs && written == stream.as_bytes(), "{seed}");
    }
}

#[tokio::test]
async fn a_new_id_or_message_changes_nothing_else() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let stream = sse(rng);
        for mut event in events(vec![stream.into()], Framing::Sse).await.into_iter().map(Result::unwrap) {
            let new_id = rng.bool().then_some("sealed");
            if rng.bool() {
                event.message = Some(Message::from_text("{\n\"new\": 1}".into()));
            }
            let id = new_id.or(event.frame.id()).map(String::from);
            let (name, expected) = (event.frame.name().map(String::from), data(&event));
            let again = events(vec![join(event.into_sse(new_id)).into()], Framing::Sse).await.remove(0).unwrap();
            assert_eq!((again.frame.id(), again.frame.name()), (id.as_deref(), name.as_deref()));
            assert!(data(&again) == expected, "{seed}");
        }
    }
}

#[tokio::test]
async fn odd_but_valid_streams_pass_unchanged() {
    for stream in ["\u{feff}data:{}\n\n", "data\ndata\n\n", "\n\nfoo\ndatum: 1\n\n", "data:  x\r\n\n", "data: 1\r\n\r"]
    {
        for size in [1, 100] {
            let chunks = stream.as_bytes().chunks(size).map(Bytes::copy_from_slice).collect();
            let events = events(chunks, Framing::Sse).await.into_iter();
            assert_eq!(
                events.flat_map(|event| join(event.unwrap().into_sse(None))).collect::<Vec<_>>(),
                stream.as_bytes()
            );
        }
    }
}

#[tokio::test]
async fn rewriting_an_event_turns_no_ignored_line_into_data() {
    let read = async |stream: Vec<u8>| events(vec![stream.into()], Framing::Sse).await.remove(0).unwrap();
    let event = read("data: 1\n\u{feff}data: 2\n\n".into()).await;
    let edited = event.frame.edited(|line| Some(line.to_vec())).unwrap();
    assert_eq!(data(&read(edited.bytes().to_vec()).await), None);
    assert_eq!(data(&read(join(event.into_sse(Some("sealed")))).await).unwrap(), "1");
}

#[tokio::test]
async fn a_small_event_is_not_copied() {
    let chunk = Bytes::from("event: message\r\ndata: {\"id\":1,\"result\":{}}\r\n\r\n");
    let event = events(vec![chunk.clone()], Framing::Sse).await.remove(0).unwrap();
    assert_eq!(event.into_sse(None).map(|part| part.unwrap().as_ptr()).collect::<Vec<_>>(), [chunk.as_ptr()]);
}

#[tokio::test]
async fn events_and_comments_come_without_waiting_for_more_and_a_dropped_wait_loses_nothing() {
    let (send, mut receive) = tokio::sync::mpsc::unbounded_channel();
    let mut reader = Reader::new(stream::poll_fn(|cx| receive.poll_recv(cx)), Framing::Sse, &Spool::default());
    let mut after = |chunk: &'static str| {
        send.send(Ok(Bytes::from(chunk))).unwrap();
        reader.next().now_or_never().map(|event| data(&event.unwrap().unwrap()))
    };
    assert_eq!(after(": ping\n"), Some(None));
    assert_eq!(after("data: [1,"), None);
    assert_eq!(after("2]\n\n"), Some(Some("[1,2]".into())));
}

#[tokio::test]
async fn a_stream_that_breaks_off_is_an_error() {
    for (stream, framing) in [("data: {}\n", Framing::Sse), ("id: 1\nda", Framing::Sse), ("{\"id\":", Framing::Lines)] {
        assert!(matches!(events(vec![stream.into()], framing).await[..], [Err(ReadError::Unfinished)]), "{stream}");
    }
    let endless = vec![Bytes::from(":".repeat(1 << 16)); 20];
    assert!(matches!(events(endless, Framing::Sse).await[..], [Err(ReadError::FrameTooLarge)]));
}

#[tokio::test]
async fn lines_that_are_not_json_are_delivered_too() {
    let events = events(vec!["Server ready\r\n\n \n{\"method\":\"a\"".into(), "}\n{}".into()], Framing::Lines).await;
    let read: Vec<_> =
        events.iter().flatten().map(|e| (data(e).unwrap(), e.message.as_ref().unwrap().head().kind)).collect();
    let expected = [("Server ready", Kind::Other), ("{\"method\":\"a\"}", Kind::Notification), ("{}", Kind::Other)];
    assert_eq!(read, expected.map(|(text, kind)| (text.to_owned(), kind)));
}

#[test]
fn the_head_tells_what_a_message_is() {
    let head = |text: &str| Message::from_text(text.into()).head().clone();
    let result = Head { kind: Kind::Result, id: Some("1e0".into()), ..Head::default() };
    let nested = r#"{"result":{"a":{"isError":true,"taskId":"x"},"task":["t"],"taskId":"old","id":2},"\u0069d":1e0}"#;
    assert_eq!(head(nested), result);
    assert_eq!(head(r#"{"id":1e0,"error":null,"result":{"isError":true}}"#), Head { is_error: true, ..result.clone() });
    assert_eq!(head(r#"{"id":1,"result":{"task":{"taskId":"a"}}}"#).task_id.unwrap(), "a");
    assert_eq!(head(r#"{"id":1,"result":{"taskId":"b","resultType":"task"}}"#).task_id.unwrap(), "b");
    let error = Head { kind: Kind::Error, code: Some(-32601), ..Head::default() };
    assert_eq!(head(r#"{"id":null,"error":{"code":-32601},"result":null}"#), error);
    let request = Head { kind: Kind::Request, id: Some("\"a\"".into()), method: Some("a/b".into()), ..Head::default() };
    assert_eq!(head(r#"{"method":"a\/b","id":"a"}"#), request);
    for other in [r#"{"id":1,"result":{}"#, r#"[{"id":1,"result":{}}]"#, "<html>", r#"{"id":1,"result":{}} x"#] {
        assert_eq!(head(other), Head::default());
    }
}

#[tokio::test]
async fn ids_are_replaced_and_lines_joined_in_memory_and_on_disk() {
    let bench = Bench::new(1000);
    for size in [10, 400_000] {
        let text = format!("{{\r\n\"result\": \"{}\",\n\"id\": 123}}", "x".repeat(size));
        let message = bench.receive(&text).await.with_id("5").with_id("\"client\"");
        let expected = text.replace("123", "\"client\"");
        assert_eq!((message.text().is_some(), message.len()), (size == 10, expected.len() as u64));
        assert!(message.load(expected.len()).await.unwrap() == expected);
        assert!(message.load(expected.len() - 1).await.is_err());
        assert!(join(message.into_line()) == (expected.replace(['\r', '\n'], " ") + "\n").as_bytes());
    }
    assert!(bench.files("spool").is_empty());
}

#[tokio::test]
async fn medium_messages_go_to_disk_once_the_memory_budget_is_spent() {
    let (spool, mut held) = (Spool::default(), Vec::new());
    let chunks = vec![Bytes::from(" ".repeat(50_000)); 2];
    let read = async || reader(chunks.clone(), Framing::Whole, &spool).next().await.unwrap().unwrap().message.unwrap();
    for _ in 0..60 {
        held.push(read().await);
    }
    assert_eq!(held.iter().filter(|message| message.text().is_some()).count(), (4 << 20) / (128 << 10));
    held.clear();
    assert!(read().await.text().is_some());
}

#[tokio::test]
async fn an_id_with_a_nul_is_ignored() {
    let event = events(vec!["id: 1\nid: 2\0\ndata: {}\n\n".into()], Framing::Sse).await.remove(0).unwrap();
    assert_eq!(event.frame.id(), Some("1"));
}
