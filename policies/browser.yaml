# For Playwright's MCP server. This pack only tightens. It sees the URLs that the model gives, and not where a link,
# a redirect or DNS leads: only a network boundary keeps a browser out of your network.
rules:
  - name: browser-web-pages-only
    tools: [browser_navigate, browser_tabs]
    when: has(args.url) && args.url != "about:blank" && !(url_scheme(args.url) in ["http", "https"])
    action: deny
    message: Give a whole http or https URL.

  - name: browser-private-hosts-need-approval
    tools: [browser_navigate, browser_tabs]
    when: has(args.url) && args.url != "about:blank" && host_is_private(url_host(args.url))
    action: approve
    message: This address is on the local machine or a private network.

  - name: browser-no-server-side-code
    tools: browser_run_code*
    hide: true

  - name: browser-scripts-and-uploads-need-approval
    tools: [browser_evaluate, browser_file_upload, browser_drop]
    action: approve

  - name: browser-no-secrets-entered
    tools: [browser_navigate, browser_tabs, browser_type, browser_fill_form]
    when: has_secret(args)
    action: deny
    message: This would hand a token or a private key to a web page.
