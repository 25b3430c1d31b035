//! A source's URI, split as apt splits it. Only [`Uri::credentials`] shows the password.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::base::url::has_slash_in_password;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Uri {
    pub scheme: String,
    pub credentials: Option<Credentials>,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: Option<u16>,
    /// Starts and ends with a slash.
    pub path: String,
}

impl Uri {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once(':')?;
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let mut path_start = rest.find('/').unwrap_or(rest.len());
        // apt takes `user:pass/word@host` for a host and a path, and fails. It is still a secret.
        if has_slash_in_password(rest)
            && let Some(at) = rest.rfind('@')
        {
            path_start = rest[at..].find('/').map_or(rest.len(), |slash| at + slash);
        }
        let (authority, path) = rest.split_at(path_start);
        let login = authority.rsplit_once('@');
        let address = login.map_or(authority, |(_, address)| address);
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => (host, port.parse().ok()),
            _ => (address, None),
        };
        let credentials = login.map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            Credentials {
                user: decode(user),
                password: decode(password),
            }
        });
        let slash = if path.ends_with('/') { "" } else { "/" };
        let host = host.replace(['[', ']'], "");
        Some(Self {
            scheme: scheme.into(),
            credentials,
            host,
            port,
            path: format!("{path}{slash}"),
        })
    }

    /// The name under which apt keeps `relative` in its lists directory.
    pub fn list_name(&self, relative: &str) -> String {
        let relative = quote(relative, "+~");
        let name = format!("{}{}{}{relative}", self.host, self.port_suffix(), self.path);
        // The path was quoted for the request, so apt undoes that first.
        quote(&decode(&name), "\\|{}[]<>\"^~_=!@#$%^&*").replace('/', "_")
    }

    /// Whether it points into the image itself.
    pub fn is_local(&self) -> bool {
        matches!(self.scheme.as_str(), "file" | "copy")
    }

    fn port_suffix(&self) -> String {
        self.port.map(|port| format!(":{port}")).unwrap_or_default()
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

fn quote(text: &str, special: &str) -> String {
    let mut quoted = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_graphic() && !special.as_bytes().contains(&byte) {
            quoted.push(byte.into());
        } else {
            quoted += &format!("%{byte:02x}");
        }
    }
    quoted
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            scheme, host, path, ..
        } = self;
        let port = self.port_suffix();
        match host.as_str() {
            "" => write!(f, "{scheme}:{path}"),
            _ if host.contains(':') => write!(f, "{scheme}://[{host}]{port}{path}"),
            _ => write!(f, "{scheme}://{host}{port}{path}"),
        }
    }
}

impl fmt::Debug for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_shown_without_credentials() {
        for (text, shown) in [
            (
                "https://me:secret@repo.example/a",
                "https://repo.example/a/",
            ),
            (
                "https://secret@repo.example:8443",
                "https://repo.example:8443/",
            ),
            (
                "https://me:se@cret@repo.example/a/",
                "https://repo.example/a/",
            ),
            (
                "https://me:se/cret@repo.example/a",
                "https://repo.example/a/",
            ),
            ("http://repo.example:81/a@b", "http://repo.example:81/a@b/"),
            ("https://me:123/rest@host/a", "https://host/a/"),
            ("http://[::1]/a@b", "http://[::1]/a@b/"),
            ("http://[::1]:81/a", "http://[::1]:81/a/"),
            ("file:///srv/repo", "file:/srv/repo/"),
        ] {
            assert_eq!(Uri::parse(text).unwrap().to_string(), shown);
        }
    }
}
