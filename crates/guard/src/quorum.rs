//! Counts the different people who have approved a plan.

use nigari_api::{
    guard::Quorum,
    review::{MAX_AUTHORS, MAX_COMMITS, Objection, Tally},
};

use crate::Layer;

/// An approval whose user and groups the API server has vouched for.
#[derive(Clone, Debug, PartialEq)]
pub struct Vote {
    /// The user's name.
    pub user: String,
    /// Those of their groups that the `Approval` names.
    pub groups: Vec<String>,
}

/// Who a user name or an address stands for.
#[derive(PartialEq)]
enum Identity {
    /// An index into `people`.
    Listed(usize),
    Address {
        mailbox: String,
        domain: String,
    },
    Name(String),
}

impl Identity {
    fn of(quorum: &Quorum, name: &str) -> Self {
        let own = Self::unlisted(name);
        let mut people = quorum.people.iter().flatten();
        people
            .position(|it| it.names.iter().any(|name| Self::unlisted(name) == own))
            .map_or(own, Self::Listed)
    }

    /// An API server may put `PREFIX:` or `ISSUER#` before an address.
    fn unlisted(name: &str) -> Self {
        let name = name.trim().to_lowercase();
        let Some((start, domain)) = name.rsplit_once('@') else { return Self::Name(name) };
        let mailbox = start.rsplit([':', '#']).next().unwrap_or(start);
        let mailbox = match mailbox.split_once('+') {
            // GitHub's private addresses are ID+LOGIN.
            Some((_, login)) if domain.starts_with("users.noreply.") => login,
            Some((untagged, _)) => untagged,
            None => mailbox,
        };
        Self::Address { mailbox: mailbox.to_owned(), domain: domain.to_owned() }
    }
}

/// Why `user` cannot be told apart from one of the `authors`.
fn as_author(quorum: &Quorum, user: &str, authors: Option<&[String]>) -> Option<String> {
    let Some(authors) = authors else {
        return Some(format!(
            "the plan's authors are not known: notAuthor needs a Git source, with at most \
             {MAX_AUTHORS} authors and {MAX_COMMITS} commits since the last apply, or in all after \
             a forced push"
        ));
    };
    let own = Identity::of(quorum, user);
    if authors.iter().any(|it| Identity::of(quorum, it) == own) {
        return Some("they are an author".to_owned());
    }
    let has_domain = |wanted: &String| {
        let listed = match own {
            Identity::Listed(at) => quorum.people.iter().flatten().nth(at).map(|it| &it.names[..]),
            _ => None,
        };
        let mut names = listed.into_iter().flatten().map(String::as_str).chain([user]);
        names.any(|it| matches!(Identity::unlisted(it), Identity::Address { domain, .. } if domain == *wanted))
    };
    let unlinked = authors.iter().find(|author| match Identity::of(quorum, author) {
        Identity::Listed(_) => false,
        Identity::Address { domain, .. } => !has_domain(&domain),
        Identity::Name(_) => true,
    });
    unlinked.map(|it| {
        format!("the author {it} may be the same person; list that address under approval.people")
    })
}

impl Layer {
    /// `None` if the layer asks for no quorum. `authors` is `None` if they are not known.
    pub fn tally(&self, votes: &[Vote], authors: Option<&[String]>) -> Option<Tally> {
        let quorum = self.guard.approval.as_ref()?;
        let excludes_authors = quorum.not_author == Some(true);
        let mut tally = Tally {
            policy: self.policy.clone(),
            count: quorum.count.unwrap_or(1).max(1),
            groups: quorum.groups.clone().unwrap_or_default(),
            authors: authors.filter(|_| excludes_authors).unwrap_or_default().to_vec(),
            ..Tally::default()
        };
        for Vote { user, groups } in votes {
            let is_same =
                |other: &&String| Identity::of(quorum, other) == Identity::of(quorum, user);
            let reason = match tally.approvers.iter().find(is_same) {
                Some(earlier) if earlier == user => continue,
                Some(earlier) => Some(format!("they are {earlier}")),
                // Whoever can write to a namespace can make any number of ServiceAccounts.
                None if user.starts_with("system:") => Some("it is no person's account".to_owned()),
                None if !tally.groups.is_empty()
                    && !groups.iter().any(|it| tally.groups.contains(it)) =>
                {
                    Some("it names none of the groups".to_owned())
                }
                None => as_author(quorum, user, authors).filter(|_| excludes_authors),
            };
            tally.uncounted.retain(|it| it.user != *user);
            match reason {
                Some(reason) => tally.uncounted.push(Objection { user: user.clone(), reason }),
                None => tally.approvers.push(user.clone()),
            }
        }
        Some(tally)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn counted(approval: Value, users: &str, authors: Option<&str>) -> String {
        let guard = serde_json::from_value(json!({ "approval": approval })).unwrap();
        let vote = |user: &str| Vote { user: user.into(), groups: vec![user[..1].into()] };
        let authors = authors.map(|it| Vec::from_iter(it.split_whitespace().map(String::from)));
        let layer = Layer { guard, ..Layer::default() };
        layer
            .tally(&Vec::from_iter(users.split(' ').map(vote)), authors.as_deref())
            .unwrap()
            .approvers
            .join(" ")
    }

    #[test]
    fn a_person_counts_once_under_any_of_their_names_and_a_service_account_never() {
        let people = json!({ "people": [{ "names": ["bo", "robert@x.org"] }] });
        let users = "ann@x.org ann@x.org oidc:Ann+2@X.org bo https://idp#robert@x.org system:serviceaccount:a:b";
        assert_eq!(counted(people, users, None), "ann@x.org bo");
        assert_eq!(counted(json!({ "groups": ["b", "c"] }), "ann bo cy", None), "bo cy");
    }

    #[test]
    fn whoever_cannot_be_told_from_an_author_does_not_count() {
        let people = json!([{ "names": ["ann@x.org", "ann@users.noreply.github.com"] }, { "names": ["cy", "c@x.org"] }]);
        for (authors, expected) in [
            (Some("ann@x.org"), "bo@x.org cy di"),
            (Some("7+ann@users.noreply.github.com"), "bo@x.org cy di"),
            (Some("bo@x.org"), "ann@x.org cy"),
            (Some("someone@home.net"), ""),
            (Some(""), "ann@x.org bo@x.org cy di"),
            (None, ""),
        ] {
            let approval = json!({ "notAuthor": true, "people": people });
            assert_eq!(
                counted(approval, "ann@x.org bo@x.org cy di", authors),
                expected,
                "{authors:?}"
            );
        }
    }
}
