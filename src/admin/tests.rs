use super::testing::admin;
use super::*;
use crate::approval::AdminError;
use crate::auth::NewKey;
use crate::catalog::Class;
use crate::limit::{Freezes, Scope, Stopped};
use crate::principal::Caller;
use crate::store::testing::{PATIENCE, on_each_engine};
use crate::tools::pins::{self, Seen};

fn scope(key: Option<&str>, upstream: Option<&str>) -> Scope {
    Scope { key: key.map(Into::into), upstream: upstream.map(Into::into), owner: None }
}

fn freeze(scope: &Scope, force: bool) -> Action {
    Action::Freeze { scope: scope.clone(), reason: None, force }
}

#[tokio::test]
async fn a_freeze_is_in_force_everywhere_when_it_returns() {
    on_each_engine(async |site| {
        let (admin, freezes) = (admin(site).await, Freezes::start(&site.open().await).await.unwrap());
        let scope = scope(Some("a"), None);
        freezes.check(&Caller::agent("a"), "app").await.unwrap();
        admin.perform(&Who::operator(), freeze(&scope, true)).await.unwrap();
        assert!(matches!(freezes.check(&Caller::agent("a"), "app").await, Err(Stopped::Frozen(_))));
        freezes.check(&Caller::agent("b"), "app").await.unwrap();
        assert_eq!(
            tokio::time::timeout(PATIENCE, freezes.until_frozen(&Caller::agent("a"), "app")).await.unwrap().by,
            "operator"
        );
        let too_wide = admin.perform(&Who::operator(), Action::Unfreeze { scope: Scope::default() }).await;
        assert!(too_wide.unwrap_err().to_string().contains("that of key a is in force"));
        for _ in 0..2 {
            admin.perform(&Who::operator(), Action::Unfreeze { scope: scope.clone() }).await.unwrap();
        }
        freezes.check(&Caller::agent("a"), "app").await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_freeze_that_would_stop_nothing_is_refused_with_the_nearest_name() {
    on_each_engine(async |site| {
        let (admin, who, store) = (admin(site).await, Who::operator(), site.open().await);
        for name in ["agent", "gone"] {
            admin.perform(&who, Action::CreateKey(NewKey::named(name))).await.unwrap();
        }
        admin.perform(&who, Action::RevokeKey { name: "gone".into() }).await.unwrap();
        for upstream in ["files#0a1b", "removed"] {
            let tool = Seen { name: "t", digest: [0; 32], definition: "{}", class: Class::Write };
            pins::observe(&store, upstream, &[tool]).await.unwrap();
        }
        for (scope, advice) in [
            (scope(Some("agnet"), None), "nearest is `agent`"),
            (scope(Some("agent"), Some("APP")), "nearest is `app`"),
            (scope(None, Some("file")), "nearest is `files`"),
            (scope(None, Some("removed")), "force"),
            (scope(Some("all"), None), "give no name"),
            (scope(Some("gone"), None), "revoked"),
        ] {
            let refused = admin.perform(&who, freeze(&scope, false)).await.unwrap_err().to_string();
            assert!(refused.contains(advice), "{refused}");
        }
        let frozen = admin.perform(&who, freeze(&scope(Some("agent"), Some("files")), false)).await.unwrap();
        assert!(matches!(frozen, Reply::Freezes(all) if all.len() == 1));
    })
    .await;
}

#[tokio::test]
async fn a_repeated_request_for_a_key_gives_the_same_key_and_never_undoes_a_later_rotation() {
    on_each_engine(async |site| {
        let admin = admin(site).await;
        let issue = async |seed: &str, action: Action| {
            let admin = Admin { seed: Some(seed.into()), ..admin.clone() };
            let Reply::Issued(issued) = admin.perform(&Who::operator(), action).await? else { panic!() };
            Ok::<_, AdminError>(issued)
        };
        let create = Action::CreateKey(NewKey::named("ci"));
        let first = issue("1", create.clone()).await.unwrap();
        assert_eq!(issue("1", create).await.unwrap().secret, first.secret);
        assert_ne!(issue("1", Action::CreateKey(NewKey::named("other"))).await.unwrap().secret, first.secret);
        let rotate = Action::RotateKey { name: "ci".into(), prefix: Some(first.key.prefix) };
        let second = issue("2", rotate.clone()).await.unwrap();
        assert_eq!(issue("2", rotate.clone()).await.unwrap().secret, second.secret);
        issue("3", Action::RotateKey { name: "ci".into(), prefix: None }).await.unwrap();
        assert!(matches!(issue("2", rotate).await, Err(AdminError::Conflict(_))));
    })
    .await;
}
