//! Keeps the secrets in a URL out of reports, errors and logs.

use itertools::Itertools;
use regex::{Captures, regex};

/// A URL or a pattern without its user and password. The query stays: `?` is also a wildcard.
pub fn without_credentials(url: &str) -> String {
    strip_login(url, has_slash_in_password)
}

/// Whether what follows a URL's `://` reads as `user:pass/word@host`, and not as a port and a path.
pub fn has_slash_in_password(rest: &str) -> bool {
    let Some((authority, path)) = rest.split_once('/') else {
        return false;
    };
    let Some((name, port)) = authority.rsplit_once(':') else {
        return false;
    };
    if port.ends_with(']') || !path.contains('@') {
        return false;
    }
    if port.parse::<u16>().is_err() {
        return true;
    }
    // A password may start with digits, so it comes down to which side looks like a server.
    let is_server = name.contains(['.', ']']) || name == "localhost";
    regex!(r"^[^?]*@([\w-]+\.)+([a-zA-Z]{2,}|\d+\.\d+\.\d+)([:/]|$)").is_match(path)
        || (!is_server && regex!(r"^[^?]*[^?/]@").is_match(path))
}

/// A URL without its user, password, query and fragment. Nothing is matched against the result,
/// so even what looks like a port is taken for the start of a password if an `@` follows.
pub fn redact(url: &str) -> String {
    let address = url.split(['?', '#']).next().unwrap_or_default();
    // A container image's digest also follows an `@`.
    let digest = regex!(r"@sha(256|512):[0-9a-f]{64,128}$").find(address);
    let (address, digest) = address.split_at(digest.map_or(address.len(), |it| it.start()));
    strip_login(address, |rest| authority(rest).contains([':', '@'])) + digest
}

/// A dnf repository's URL, with only as much of its query as tells one mirror list from another.
pub fn redact_repository(url: &str) -> String {
    let url = without_credentials(url);
    let (address, query) = url.split_once('?').unwrap_or((&url, ""));
    let kept = query
        .split('&')
        .filter(|pair| pair.starts_with("repo=") || pair.starts_with("arch="))
        .join("&");
    let separator = if kept.is_empty() { "" } else { "?" };
    format!("{address}{separator}{kept}")
}

/// Redacts every URL in a message. An error quotes a URL that was given in the wrong place.
pub fn redact_all(message: &str) -> String {
    let url = regex!(r"://[^ \n']*[^ \n':]");
    url.replace_all(message, |url: &Captures| redact(&url[0]))
        .into_owned()
}

/// A slash in a password ends the authority early. `is_cut` says whether that may have happened.
fn strip_login(url: &str, is_cut: fn(&str) -> bool) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.into();
    };
    let searched = if is_cut(rest) { rest } else { authority(rest) };
    let host = searched.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}

fn authority(rest: &str) -> &str {
    rest.split('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_dropped_and_nothing_else() {
        for (text, shown) in [
            ("https://me:secret@r.example/*", "https://r.example/*"),
            ("https://me:se/cret@r.example/a", "https://r.example/a"),
            ("https://me:se@cret@r.example/a?", "https://r.example/a?"),
            ("https://secret@r.example:8443", "https://r.example:8443"),
            ("http://r.example:81/a@b", "http://r.example:81/a@b"),
            ("http://[::1]/a@b", "http://[::1]/a@b"),
            ("https://me:123/rest@host/a", "https://host/a"),
            ("https://a.b:12/34@r.example/a", "https://r.example/a"),
            ("https://a.b:12/34@10.0.0.1:81", "https://10.0.0.1:81"),
            ("http://nexus:81/copr/@group", "http://nexus:81/copr/@group"),
            ("http://r.example:81/a@1.2/", "http://r.example:81/a@1.2/"),
            ("*/doca/*", "*/doca/*"),
        ] {
            assert_eq!(without_credentials(text), shown);
        }
    }

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        for (url, shown) in [
            ("https://s.example/a?sv=1&sig=secret", "https://s.example/a"),
            ("https://me:se/cret@s.example/a#key", "https://s.example/a"),
            ("https://me:12/34@s.example/a", "https://s.example/a"),
            ("https://s.example/a@b.vhd", "https://s.example/a@b.vhd"),
            ("s.example/a.vhd?sig=secret", "s.example/a.vhd"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }

    #[test]
    fn an_images_digest_is_no_login() {
        let image = format!("r.example:5000/a@sha256:{}", "0".repeat(64));
        for login in ["", "me:secret@"] {
            let shown = redact(&format!("docker://{login}{image}"));
            assert_eq!(shown, format!("docker://{image}"));
        }
    }

    #[test]
    fn a_mirror_list_keeps_only_its_repository_and_architecture() {
        let url = "https://me:secret@m.example/list?repo=a&token=secret&arch=b";
        let shown = "https://m.example/list?repo=a&arch=b";
        assert_eq!(redact_repository(url), shown);
        assert_eq!(redact_repository("http://m/9?secret"), "http://m/9");
    }
}
