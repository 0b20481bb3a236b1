//! Turns what `git` and `ssh` print into a cause and a remedy.

use crate::Error;

const MAX_DETAIL_CHARS: usize = 500;

/// Lines that git adds to every failure of its transport.
const BOILERPLATE: &[&str] = &[
    "fatal: Could not read from remote repository",
    "Please make sure you have the correct access",
    "and the repository exists",
    "@@@",
    "hint:",
];

struct Symptom {
    /// In lower case.
    phrases: &'static [&'static str],
    cause: &'static str,
    with_secret: &'static str,
    as_user: &'static str,
}

const SYMPTOMS: &[Symptom] = &[
    Symptom {
        phrases: &["host key verification failed"],
        cause: "the SSH host key is unknown or has changed",
        with_secret: "put the server's verified key into the Secret's known_hosts",
        as_user: "connect once with ssh to verify it",
    },
    Symptom {
        phrases: &[
            "authentication failed",
            "could not read username",
            "could not read password",
            "permission denied (",
            "returned error: 401",
            "returned error: 403",
        ],
        cause: "authentication failed",
        with_secret: "name a Secret in secretRef whose credentials may read the repository",
        as_user: "make sure that `git ls-remote` works on it without asking for a password",
    },
    Symptom {
        phrases: &["certificate verif", "certificate problem", "certificate subject name"],
        cause: "the server's certificate is not trusted",
        with_secret: "check the host name, or put its authority into the Secret's ca.crt",
        as_user: "check the host name, or set http.sslCAInfo in your Git configuration",
    },
    Symptom {
        phrases: &["returned error: 30"],
        cause: "the server redirects",
        with_secret: "use the final URL, since tokens and client certificates follow no redirect",
        as_user: "use the final URL",
    },
    Symptom {
        phrases: &["not found", "does not appear to be a git repository"],
        cause: "there is no repository",
        with_secret: "check the URL, and that the credentials may read it",
        as_user: "check the URL, and that your account may read it",
    },
];

/// `isolated` tells whether credentials came from a Secret or from the user's own set-up.
pub(super) fn explain(url: &str, complaint: &str, isolated: bool) -> Error {
    let lower = complaint.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    if says(&["ssh: not found", "ssh: command not found", "cannot run ssh"]) {
        return Error::MissingTool { tool: "ssh", package: "the OpenSSH client" };
    }
    let (cause, remedy) = match SYMPTOMS.iter().find(|symptom| says(symptom.phrases)) {
        Some(symptom) if isolated => (symptom.cause, symptom.with_secret),
        Some(symptom) => (symptom.cause, symptom.as_user),
        None => ("failed to read the repository", "check the URL and the network"),
    };
    Error::Remote { url: url.to_owned(), cause, remedy, detail: one_line(complaint) }
}

/// Git's error output as one short line without control characters.
pub(crate) fn one_line(complaint: &str) -> String {
    let words: Vec<&str> = complaint
        .lines()
        .filter(|line| !BOILERPLATE.iter().any(|start| line.starts_with(start)))
        .flat_map(str::split_whitespace)
        .collect();
    words.join(" ").chars().filter(|c| !c.is_control()).take(MAX_DETAIL_CHARS).collect()
}
