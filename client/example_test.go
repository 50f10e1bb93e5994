package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/cellblock/cellblock/client"
)

// must keeps the examples short. A program would handle the error.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func connect() *client.Client {
	return must(client.New(os.Getenv("CELLBLOCK_URL"), &client.Options{Token: os.Getenv("CELLBLOCK_TOKEN")}))
}

func Example() {
	ctx := context.Background()
	session := must(connect().Create(ctx, nil))
	defer func() { check(session.Delete(ctx)) }()

	must(session.Upload(ctx, "sales.csv", strings.NewReader("region,units\nnorth,3\nsouth,5\n"), nil))
	result := must(session.Execute(ctx, "import pandas as pd; sales = pd.read_csv('sales.csv'); sales", nil))
	fmt.Printf("%s %s\n", result.Status, result.Outputs[0].Table().Rows)

	result = must(session.Execute(ctx, "del sales; 1 / 0", &client.ExecuteOptions{Atomic: true}))
	fmt.Println(result.Error.Name, result.State)
	fmt.Print(string(must(session.TableCSV(ctx, "sales", &client.PageOptions{Limit: 1}))))
	// Output:
	// ok [["north" 3] ["south" 5]]
	// ZeroDivisionError rolled_back
	// region,units
	// north,3
}

func ExampleClient_ExecuteOnce() {
	result := must(connect().ExecuteOnce(context.Background(), "print('working'); 6 * 7", &client.OnceOptions{
		OnOutput: func(output client.Output) { fmt.Print(output.Text) },
	}))
	fmt.Println(result.Value)
	// Output:
	// working
	// 42
}

func ExampleSession_Fork() {
	ctx := context.Background()
	session := must(connect().Create(ctx, nil))
	defer func() { check(session.Delete(ctx)) }()
	must(session.Execute(ctx, "numbers = [3, 1, 2]", nil))

	fork := must(session.Fork(ctx, nil))[0]
	defer func() { check(fork.Delete(ctx)) }()
	fmt.Println(must(fork.Execute(ctx, "numbers.sort(); numbers", nil)).Value)
	fmt.Println(must(session.Variable(ctx, "numbers", nil)).Preview)
	// Output:
	// [1, 2, 3]
	// [3, 1, 2]
}

func ExampleSession_StartCommand() {
	ctx := context.Background()
	session := must(connect().Create(ctx, nil))
	defer func() { check(session.Delete(ctx)) }()

	command := must(session.StartCommand(ctx, "sort", &client.CommandOptions{Stdin: "pear\napple\n"}))
	fmt.Println("exit code", must(command.Follow(ctx, os.Stdout, os.Stderr)).ExitCode)
	// Output:
	// apple
	// pear
	// exit code 0
}
