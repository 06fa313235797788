//! Session and event ids. The client gets them signed for its key, so that no other key can use them.

use std::sync::Arc;

use http::HeaderValue;

use super::call::{Call, Origin};
use super::refusal::Refusal;
use crate::mcp::{self, Era, Method, headers};
use crate::signer::Signer;

/// Ends the id of a session whose client can't be asked, since a legacy call does not say so itself. It needs no
/// signature: it only repeats what the client said.
const NO_ELICITATION: char = '~';

/// The session id to give the client for the upstream's own.
pub fn sign_session(signer: &Signer, call: &Call, session: &HeaderValue) -> Option<HeaderValue> {
    let session = session.to_str().ok()?;
    let own = call.client_session.as_ref().map(|own| own.id(session));
    let mut signed =
        signer.sign(&["session", call.key(), &call.upstream().identity], own.as_deref().unwrap_or(session));
    let supports_elicitation = match call.method() {
        Method::Initialize => mcp::supports_elicitation(call.at(&["params", "capabilities"])),
        _ => call.supports_elicitation,
    };
    if !supports_elicitation {
        signed.push(NO_ELICITATION);
    }
    signed.try_into().ok()
}

/// The event id to give the client for the upstream's own. It says which request the stream belongs to, so that a
/// result on a resumed stream is shaped and recorded as that request's.
pub fn sign_event(signer: &Signer, call: &Call, id: &str, origin: Option<&Origin>) -> String {
    signer.sign_json(&["event", call.key(), &call.upstream().identity], &(id, origin))
}

/// Replaces the signed ids in the call's headers with the upstream's own.
pub fn verify(signer: &Signer, call: &mut Call) -> Result<(), Refusal> {
    let request = Arc::make_mut(&mut call.request);
    let (session, event) = (request.headers.remove(&headers::SESSION), request.headers.remove(&headers::LAST_EVENT));
    // A client whose session was lost may still send its id when it starts afresh.
    if request.era == Era::Modern || request.method == Method::Initialize {
        return Ok(());
    }
    let (key, upstream) = (request.identity.caller.key.as_str(), request.upstream.identity.as_str());
    let header = |text: &str| HeaderValue::from_str(text).map_err(|_| Refusal::ForeignSession);
    if let Some(signed) = session {
        let signed = signed.to_str().unwrap_or_default();
        let unmarked = signed.strip_suffix(NO_ELICITATION);
        call.supports_elicitation = unmarked.is_none();
        let session = signer.verify(&["session", key, upstream], unmarked.unwrap_or(signed));
        let session = session.ok_or(Refusal::ForeignSession)?;
        request.headers.insert(&headers::SESSION, header(session)?);
        request.session = Some(session.into());
    }
    if let Some(signed) = event.filter(|signed| request.method == Method::Get && !signed.is_empty()) {
        let verified = signed.to_str().ok().and_then(|signed| signer.verify_json(&["event", key, upstream], signed));
        let (id, origin): (String, _) = verified.ok_or(Refusal::ForeignSession)?;
        request.headers.insert(&headers::LAST_EVENT, header(&id)?);
        call.resumes = origin;
    }
    Ok(())
}
