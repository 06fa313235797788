cases:
  - { tool: browser_navigate, args: { url: "https://example.com/docs" }, expect: allow }
  - { tool: browser_navigate, args: { url: "file:///srv/notes.txt" }, expect: deny, rule: browser-web-pages-only }
  - { tool: browser_navigate, args: { url: "javascript:alert(1)" }, expect: deny }
  - { tool: browser_navigate, args: { url: 'https://example.com\@intranet/' }, expect: deny }
  - { tool: browser_navigate, args: { url: "http://localhost:3000" }, expect: approve, rule: browser-private-hosts-need-approval }
  - { tool: browser_navigate, args: { url: "http://0x7f.1/" }, expect: approve }
  - { tool: browser_navigate, args: { url: "http://example.com@[::ffff:10.0.0.1]/" }, expect: approve }
  - { tool: browser_run_code_unsafe, expect: hidden, rule: browser-no-server-side-code }
  - { tool: browser_evaluate, args: { function: "() => 1" }, expect: approve, rule: browser-scripts-and-uploads-need-approval }
  - tool: browser_type
    args: { text: "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----" }
    expect: deny
    rule: browser-no-secrets-entered
