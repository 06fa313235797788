cases:
  - { tool: list_issues, args: { owner: acme, repo: app }, expect: allow }
  - { tool: delete_repository, args: { owner: acme, repo: app }, expect: hidden, rule: github-no-repository-deletion }
  - { tool: push_files, args: { branch: topic, files: [{ path: a.txt }] }, expect: approve }
  - { tool: push_files, args: { branch: main, files: [] }, expect: deny, rule: github-no-direct-push }
  - { tool: delete_file, args: { branch: refs/heads/main, path: a.txt }, expect: deny }
  - { name: no branch means the default one, tool: delete_file, args: { branch: "", path: a.txt }, expect: deny }
  - tool: push_files
    args: { branch: topic, files: [{ path: docs/../.github/workflows/ci.yml }] }
    expect: approve
    rule: github-workflows-need-approval
  - { tool: merge_pull_request, args: { pullNumber: 7 }, expect: approve, rule: github-merges-need-approval }
  - { tool: pull_request_review_write, args: { event: APPROVE }, expect: deny, rule: github-no-approving-reviews }
  - { tool: create_repository, args: { name: app }, expect: allow, sends: { name: app, private: true } }
  - { tool: create_repository, args: { name: app, private: false }, expect: approve, rule: github-repositories-start-private }
  - { tool: create_gist, args: { public: true }, expect: approve, rule: github-gists-start-secret }
  - tool: add_issue_comment
    args: { body: "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----" }
    expect: deny
    rule: github-no-secrets-published
